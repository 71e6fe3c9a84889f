AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: fleetmend repairs what routine infrastructure events leave broken.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: What it does}
        Parameters: [Mode, Config, FilesBucket]
      - Label: {default: Network}
        Parameters: [SubnetIds, SecurityGroupIds]
      - Label: {default: Notifications}
        Parameters: [Email, Webhook]
      - Label: {default: Consul}
        Parameters:
          [ConsulAddress, ConsulToken, ConsulCaCert, ConsulClientCert, ConsulClientKey, ConsulServerName,
           ConsulSecretPrefix, EksClusters]
      - Label: {default: Nomad}
        Parameters:
          [NomadAddress, NomadToken, NomadCaCert, NomadClientCert, NomadClientKey, NomadServerName, NomadSecretPrefix,
           NomadManagementToken, NomadManagementSecretPrefix]
      - Label: {default: etcd}
        Parameters: [Etcd, EtcdBucket, EtcdPrefix, EtcdCertificates]
      - Label: {default: Vault}
        Parameters:
          [VaultAddress, VaultToken, VaultAwsRole, VaultCaCert, VaultClientCert, VaultClientKey, VaultServerName,
           VaultSecretPrefix]
      - Label: {default: Salt}
        Parameters: [Salt]
      - Label: {default: "Auto Scaling groups, for every system"}
        Parameters: [NomadGroups, NomadHookName, JoinHookName]
      - Label: {default: IAM and other accounts}
        Parameters: [PermissionsBoundary, RolePath, OtherAccounts, ReadRoleName]
      - Label: {default: Schedules and records}
        Parameters: [Schedule, WorkflowSchedule, SweepAlarmSeconds, LogRetentionDays, ExistingTable]
    ParameterLabels:
      Mode: {default: "Report only (plan), or act (apply)"}
      Config: {default: Where the config is}
      FilesBucket: {default: Bucket for TLS files and the config}
      SubnetIds: {default: Subnets}
      SecurityGroupIds: {default: Security groups}
      Email: {default: Email address}
      Webhook: {default: Webhook's secret}
      ConsulAddress: {default: Consul's address}
      ConsulToken: {default: Consul's token}
      ConsulCaCert: {default: Consul's CA certificate}
      ConsulClientCert: {default: Client certificate for Consul}
      ConsulClientKey: {default: Client key for Consul}
      ConsulServerName: {default: Name in Consul's certificates}
      ConsulSecretPrefix: {default: Prefix of Consul's secrets}
      EksClusters: {default: EKS cluster that runs Consul's services}
      NomadAddress: {default: Nomad's address}
      NomadToken: {default: Nomad's token}
      NomadCaCert: {default: Nomad's CA certificate}
      NomadClientCert: {default: Client certificate for Nomad}
      NomadClientKey: {default: Client key for Nomad}
      NomadServerName: {default: Name in Nomad's certificates}
      NomadSecretPrefix: {default: Prefix of Nomad's secrets}
      NomadManagementToken: {default: Nomad's management token}
      NomadManagementSecretPrefix: {default: Prefix of the management token's secret}
      Etcd: {default: Deploy the fixes for etcd}
      EtcdBucket: {default: Bucket of renewed certificates}
      EtcdPrefix: {default: Prefix of renewed certificates}
      EtcdCertificates: {default: ACM certificates}
      VaultAddress: {default: Vault's address}
      VaultToken: {default: Vault's token}
      VaultAwsRole: {default: Role of Vault's AWS login}
      VaultCaCert: {default: Vault's CA certificate}
      VaultClientCert: {default: Client certificate for Vault}
      VaultClientKey: {default: Client key for Vault}
      VaultServerName: {default: Name in Vault's certificates}
      VaultSecretPrefix: {default: Prefix of Vault's secrets}
      Salt: {default: Deploy the fix for Salt}
      NomadGroups: {default: Groups that may be changed}
      NomadHookName: {default: Name of the terminate hooks}
      JoinHookName: {default: Name of the launch hooks}
      PermissionsBoundary: {default: Permissions boundary}
      RolePath: {default: Path of roles and policies}
      OtherAccounts: {default: Other accounts with hosts}
      ReadRoleName: {default: Role to assume there}
      Schedule: {default: Schedule of the clean-ups}
      WorkflowSchedule: {default: Schedule of the workflows}
      SweepAlarmSeconds: {default: Seconds without a sweep before an alarm}
      LogRetentionDays: {default: Days to keep logs}
      ExistingTable: {default: Table of an earlier stack}

Parameters:
  Mode:
    Type: String
    Default: plan
    AllowedValues: [plan, apply]
    Description: In plan mode, events and sweeps only report. The config can give a fix a mode of its own.
  Config:
    Type: String
    Default: ""
    AllowedPattern: (bundled|ssm:/fleetmend/\S+|s3://[^/]+/fleetmend/\S+)?
    ConstraintDescription: must be empty, bundled, ssm:/fleetmend/NAME or s3://BUCKET/fleetmend/NAME
    Description: >-
      The YAML config. The word "bundled" deploys config/fleetmend.yaml with the stack. Or give ssm:/fleetmend/NAME
      or s3://BUCKET/fleetmend/NAME. One cluster needs none.
  FilesBucket:
    Type: String
    Default: ""
    Description: A bucket whose objects under fleetmend/ the functions may read.
  Schedule:
    Type: String
    Default: rate(5 minutes)
    Description: How often the clean-ups sweep.
  WorkflowSchedule:
    Type: String
    Default: rate(30 minutes)
    Description: How often etcd-restart and salt-wake sweep. EC2 shows a terminated instance for about an hour.
  ConsulAddress:
    Type: String
    Default: ""
    Description: Such as https://consul.internal:8501, or the word "config" if Config lists the clusters. Empty deploys nothing for Consul.
  ConsulToken:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: "The ACL token, as secret:NAME or ssm:/NAME under ConsulSecretPrefix."
  ConsulCaCert:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:|s3://)\S+)?
    Description: "The CA certificate, as a secret:, ssm: or s3:// reference."
  ConsulClientCert:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:|s3://)\S+)?
    Description: "The client certificate for mTLS, as a reference."
  ConsulClientKey:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: "Its key, as a secret: or ssm: reference."
  ConsulServerName:
    Type: String
    Default: ""
    Description: The name in the servers' certificates, such as server.dc1.consul.
  ConsulSecretPrefix:
    Type: String
    Default: consul/fleetmend
    AllowedPattern: '\w[\w/+=.@-]*'
    Description: The Consul functions may read the secrets and SSM parameters whose names start with this.
  EksClusters:
    Type: String
    Default: ""
    AllowedPattern: '[\w*-]*'
    Description: The name of the EKS cluster that Config lists as a witness for Consul; * stands for any text.
  NomadAddress:
    Type: String
    Default: ""
    Description: Such as https://nomad.internal:4646, or the word "config" if Config lists the clusters. Empty deploys nothing for Nomad.
  NomadToken:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: "The ACL token, as secret:NAME or ssm:/NAME under NomadSecretPrefix."
  NomadCaCert:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:|s3://)\S+)?
    Description: "The CA certificate, as a secret:, ssm: or s3:// reference."
  NomadClientCert:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:|s3://)\S+)?
    Description: "The client certificate for mTLS, as a reference."
  NomadClientKey:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: "Its key, as a secret: or ssm: reference."
  NomadServerName:
    Type: String
    Default: ""
    Description: The name in the servers' certificates, such as server.global.nomad.
  NomadSecretPrefix:
    Type: String
    Default: nomad/fleetmend
    AllowedPattern: '\w[\w/+=.@-]*'
    Description: The Nomad functions may read the secrets and SSM parameters whose names start with this.
  NomadManagementToken:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: Optional. A management token for raft changes, as a reference under NomadManagementSecretPrefix.
  NomadManagementSecretPrefix:
    Type: String
    Default: nomad-management/fleetmend
    AllowedPattern: '\w[\w/+=.@-]*'
    Description: Only the functions that change raft may read names that start with this. Keep it apart from the other prefixes.
  NomadHookName:
    Type: String
    Default: fleetmend-drain
    Description: The name of the terminate hooks that host-drain answers, for every system.
  JoinHookName:
    Type: String
    Default: fleetmend-join
    Description: The name of the launch hooks that host-join answers.
  NomadGroups:
    Type: String
    Default: "*"
    Description: The names of the Auto Scaling groups that a roll may change, and whose hooks are answered, such as prod-*. It counts for every system.
  Etcd:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether Config lists etcd clusters.
  EtcdBucket:
    Type: String
    Default: ""
    Description: A bucket that renewed certificates are published to. It must send its events to EventBridge.
  EtcdPrefix:
    Type: String
    Default: etcd/
    Description: Their prefix in that bucket.
  EtcdCertificates:
    Type: CommaDelimitedList
    Default: ""
    Description: The ARNs of ACM certificates that etcd uses.
  VaultAddress:
    Type: String
    Default: ""
    Description: Such as https://vault.internal:8200, or the word "config" if Config lists the clusters. Empty deploys nothing for Vault.
  VaultToken:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: "A token, as secret:NAME or ssm:/NAME under VaultSecretPrefix. Give this or VaultAwsRole."
  VaultAwsRole:
    Type: String
    Default: ""
    AllowedPattern: '(\w[\w.@-]{0,199})?'
    Description: The role of Vault's AWS login that the functions log in as, each with its own IAM role.
  VaultCaCert:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:|s3://)\S+)?
    Description: "The CA certificate, as a secret:, ssm: or s3:// reference."
  VaultClientCert:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:|s3://)\S+)?
    Description: "The client certificate for mTLS, as a reference."
  VaultClientKey:
    Type: String
    Default: ""
    AllowedPattern: ((secret:|ssm:)\S+)?
    Description: "Its key, as a secret: or ssm: reference."
  VaultServerName:
    Type: String
    Default: ""
    Description: The name in the nodes' certificates, such as vault.internal.
  VaultSecretPrefix:
    Type: String
    Default: vault/fleetmend
    AllowedPattern: '\w[\w/+=.@-]*'
    Description: The Vault functions may read the secrets and SSM parameters whose names start with this. Keep unseal keys elsewhere.
  Salt:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to wake the minions of the masters that have the tag fleetmend:salt=master.
  OtherAccounts:
    Type: CommaDelimitedList
    Default: ""
    Description: Ids of other accounts that may forward their events here.
  ReadRoleName:
    Type: String
    Default: fleetmend-read
    Description: The name of the role that the functions may assume in the accounts that Config lists. If it has a path, write PATH/NAME.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets for the functions. Empty runs them outside any VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Their security groups; needed with SubnetIds.
  Email:
    Type: String
    Default: ""
    Description: An address to subscribe to the notifications and alarms.
  Webhook:
    Type: String
    Default: ""
    AllowedPattern: (secret:fleetmend/webhook\S*)?
    Description: A Slack-compatible webhook's URL, as secret:fleetmend/webhook.
  SweepAlarmSeconds:
    Type: Number
    Default: 7200
    Description: How long a fix may go without a sweep. A multiple of 60, and longer than both schedules.
  LogRetentionDays:
    Type: Number
    Default: 90
    AllowedValues: [7, 14, 30, 60, 90, 180, 365, 731]
    Description: How long the functions' logs are kept.
  PermissionsBoundary:
    Type: String
    Default: ""
    AllowedPattern: '(arn:[a-z-]+:iam::(\d{12}|aws):policy/\S+)?'
    ConstraintDescription: must be empty, or the ARN of a managed policy
    Description: The ARN of a policy to set as the permissions boundary of every role.
  RolePath:
    Type: String
    Default: /
    AllowedPattern: '(/[\w.,+@=-]+)*/'
    ConstraintDescription: must start and end with a slash, as in /platform/
    Description: The IAM path of every role and managed policy. To change it replaces them, so their ARNs change.
  ExistingTable:
    Type: String
    Default: ""
    AllowedPattern: '([\w.-]+-Table(-[\w.-]+)?)?' # So that a slip cannot hand the functions an application's table.
    ConstraintDescription: must be empty, or the name of a table that a fleetmend stack made, such as prod-Table-1A2B3C4D5E6F
    Description: >-
      The table that a deleted stack left, to go on with its state and audit record. Empty makes a new table.
      To change this on a running stack leaves its pauses and unfinished work behind in the former table.

# CloudFormation checks these before it creates or changes anything.
Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [{"Fn::EachMemberEquals": [!Ref SubnetIds, ""]}]
    Assertions:
      - Assert: !Not [{"Fn::EachMemberEquals": [!Ref SecurityGroupIds, ""]}]
        AssertDescription: SubnetIds needs SecurityGroupIds. Give both, or neither.
  SecurityGroupsNeedSubnets:
    RuleCondition: !Not [{"Fn::EachMemberEquals": [!Ref SecurityGroupIds, ""]}]
    Assertions:
      - Assert: !Not [{"Fn::EachMemberEquals": [!Ref SubnetIds, ""]}]
        AssertDescription: SecurityGroupIds needs SubnetIds. Give both, or neither.
  EtcdNeedsAConfig:
    RuleCondition: !Equals [!Ref Etcd, "true"]
    Assertions:
      - Assert: !Not [!Equals [!Ref Config, ""]]
        AssertDescription: Etcd=true needs a Config that lists the etcd clusters. `fleetmend init` writes one.
  TheWordConfigNeedsAConfig:
    RuleCondition: !Or
      - !Equals [!Ref ConsulAddress, config]
      - !Equals [!Ref NomadAddress, config]
      - !Equals [!Ref VaultAddress, config]
    Assertions:
      - Assert: !Not [!Equals [!Ref Config, ""]]
        AssertDescription: An address is the word "config", but Config is empty. Set Config, or give the real address.
  OtherAccountsNeedAConfig:
    RuleCondition: !Not [{"Fn::EachMemberEquals": [!Ref OtherAccounts, ""]}]
    Assertions:
      - Assert: !Not [!Equals [!Ref Config, ""]]
        AssertDescription: OtherAccounts needs a Config that lists their roles under `accounts`.
  ConsulClientCertAndKey:
    RuleCondition: !Or
      - !Not [!Equals [!Ref ConsulClientCert, ""]]
      - !Not [!Equals [!Ref ConsulClientKey, ""]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref ConsulClientCert, ""]], !Not [!Equals [!Ref ConsulClientKey, ""]]]
        AssertDescription: Give both ConsulClientCert and ConsulClientKey, or neither.
  NomadClientCertAndKey:
    RuleCondition: !Or
      - !Not [!Equals [!Ref NomadClientCert, ""]]
      - !Not [!Equals [!Ref NomadClientKey, ""]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref NomadClientCert, ""]], !Not [!Equals [!Ref NomadClientKey, ""]]]
        AssertDescription: Give both NomadClientCert and NomadClientKey, or neither.
  VaultClientCertAndKey:
    RuleCondition: !Or
      - !Not [!Equals [!Ref VaultClientCert, ""]]
      - !Not [!Equals [!Ref VaultClientKey, ""]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref VaultClientCert, ""]], !Not [!Equals [!Ref VaultClientKey, ""]]]
        AssertDescription: Give both VaultClientCert and VaultClientKey, or neither.
  VaultHasOneLogin:
    RuleCondition: !Not [!Equals [!Ref VaultToken, ""]]
    Assertions:
      - Assert: !Equals [!Ref VaultAwsRole, ""]
        AssertDescription: Give VaultToken or VaultAwsRole, but not both.

Conditions:
  HasConsul: !Not [!Equals [!Ref ConsulAddress, ""]]
  HasNomad: !Not [!Equals [!Ref NomadAddress, ""]]
  HasEtcd: !Equals [!Ref Etcd, "true"]
  HasVault: !Not [!Equals [!Ref VaultAddress, ""]]
  HasConsulOrNomad: !Or [!Condition HasConsul, !Condition HasNomad]
  HasEtcdOrVault: !Or [!Condition HasEtcd, !Condition HasVault]
  HasHosts: !Or [!Condition HasConsulOrNomad, !Condition HasEtcdOrVault]
  HasEtcdBucket: !And [!Condition HasEtcd, !Not [!Equals [!Ref EtcdBucket, ""]]]
  HasEtcdCertificates: !And [!Condition HasEtcd, !Not [!Equals [!Join ["", !Ref EtcdCertificates], ""]]]
  HasSalt: !Equals [!Ref Salt, "true"]
  NeedsEc2: !Or [!Condition HasHosts, !Condition HasSalt]
  HasWorkflows: !Or [!Condition HasSalt, !Condition HasHosts]
  ConsulInConfig: !Equals [!Ref ConsulAddress, config]
  NomadInConfig: !Equals [!Ref NomadAddress, config]
  VaultInConfig: !Equals [!Ref VaultAddress, config]
  HasEks: !And [!Condition HasConsul, !Not [!Equals [!Ref EksClusters, ""]]]
  HasBucket: !Not [!Equals [!Ref FilesBucket, ""]]
  HasOtherAccounts: !Not [!Equals [!Join ["", !Ref OtherAccounts], ""]]
  HasEmail: !Not [!Equals [!Ref Email, ""]]
  HasWebhook: !Not [!Equals [!Ref Webhook, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  HasHostsInVpc: !And [!Condition HasHosts, !Condition InVpc]
  HasNomadInVpc: !And [!Condition HasNomad, !Condition InVpc]
  HasHostsElsewhere: !And [!Condition HasHosts, !Condition HasOtherAccounts]
  HasMinionsElsewhere: !And [!Condition HasSalt, !Condition HasOtherAccounts]
  ConfigIsBundled: !Equals [!Ref Config, bundled]
  ConfigIsInS3: !Equals [!Select [0, !Split [":", !Ref Config]], s3]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasRolePath: !Not [!Equals [!Ref RolePath, /]] # To name even the default path could replace the roles of an older stack.
  MakesTable: !Equals [!Ref ExistingTable, ""]
  SweepAlarmIsDefault: !Equals [!Ref SweepAlarmSeconds, "7200"]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [x86_64]
    Handler: app.handler
    MemorySize: 1024
    Timeout: 180
    Layers: [!Ref Layer, !If [ConfigIsBundled, !Ref ConfigLayer, !Ref AWS::NoValue]]
    LoggingConfig: {LogGroup: !Ref Logs}
    VpcConfig:
      SubnetIds: !If [InVpc, !Ref SubnetIds, []]
      SecurityGroupIds: !If [InVpc, !Ref SecurityGroupIds, []]
    Environment:
      Variables: # Tokens and keys are references here. A function can read only those that its role allows.
        FLEETMEND_MODE: !Ref Mode
        FLEETMEND_TABLE: !If [MakesTable, !Ref Table, !Ref ExistingTable]
        FLEETMEND_CONFIG: !If [ConfigIsBundled, /opt/fleetmend.yaml, !Ref Config]
        FLEETMEND_TOPIC: !Ref Topic
        FLEETMEND_WEBHOOK: !Ref Webhook
        FLEETMEND_STACK: !Ref AWS::StackName
        FLEETMEND_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-workflows
        CONSUL_HTTP_ADDR: !If [ConsulInConfig, "", !Ref ConsulAddress]
        CONSUL_HTTP_TOKEN: !Ref ConsulToken
        CONSUL_CACERT: !Ref ConsulCaCert
        CONSUL_CLIENT_CERT: !Ref ConsulClientCert
        CONSUL_CLIENT_KEY: !Ref ConsulClientKey
        CONSUL_TLS_SERVER_NAME: !Ref ConsulServerName
        NOMAD_ADDR: !If [NomadInConfig, "", !Ref NomadAddress]
        NOMAD_TOKEN: !Ref NomadToken
        NOMAD_MANAGEMENT_TOKEN: !Ref NomadManagementToken
        NOMAD_CACERT: !Ref NomadCaCert
        NOMAD_CLIENT_CERT: !Ref NomadClientCert
        NOMAD_CLIENT_KEY: !Ref NomadClientKey
        NOMAD_TLS_SERVER_NAME: !Ref NomadServerName
        VAULT_ADDR: !If [VaultInConfig, "", !Ref VaultAddress]
        VAULT_TOKEN: !Ref VaultToken
        VAULT_AUTH_ROLE: !Ref VaultAwsRole
        VAULT_CACERT: !Ref VaultCaCert
        VAULT_CLIENT_CERT: !Ref VaultClientCert
        VAULT_CLIENT_KEY: !Ref VaultClientKey
        VAULT_TLS_SERVER_NAME: !Ref VaultServerName

Resources:
  # ---- Shared by all fixes

  # A rule's name has at most 64 characters, and the longest here is STACK-group-terminated, or with Salt alone
  # STACK-salt-terminated. `Rules` cannot test a length, so this does, before any role or function is made.
  StackNameIsShortEnough:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /fleetmend-stacks/${AWS::StackName}
      Description: Holds the stack's name only to check its length. Nothing reads it.
      Type: String
      Value: !Ref AWS::StackName
      AllowedPattern: !If [HasHosts, "^.{1,47}$", "^.{1,48}$"]
  Layer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: x86_64}
    Properties:
      LayerName: !Ref AWS::StackName
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [x86_64]
      RetentionPolicy: Delete
  ConfigLayer:
    Type: AWS::Serverless::LayerVersion
    Condition: ConfigIsBundled
    Properties:
      LayerName: !Sub ${AWS::StackName}-config
      ContentUri: config
      RetentionPolicy: Delete
  Table:
    Type: AWS::DynamoDB::Table
    Condition: MakesTable
    DeletionPolicy: RetainExceptOnCreate # It holds the audit record.
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
  Logs:
    Type: AWS::Logs::LogGroup
    DependsOn: StackNameIsShortEnough # And every function needs the log group.
    Properties:
      RetentionInDays: !Ref LogRetentionDays
  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
  RulesMaySend:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues:
        - !Ref DeadLetters
        - !If [HasConsul, !Ref ConsulHostsQueue, !Ref AWS::NoValue]
        - !If [HasConsul, !Ref ConsulZombiesQueue, !Ref AWS::NoValue]
        - !If [HasNomad, !Ref NomadClientsQueue, !Ref AWS::NoValue]
        - !If [HasNomad, !Ref NomadServersQueue, !Ref AWS::NoValue]
        - !If [HasEtcd, !Ref EtcdMembersQueue, !Ref AWS::NoValue]
        - !If [HasVault, !Ref VaultPeersQueue, !Ref AWS::NoValue]
        - !If [HasHosts, !Ref LedgerQueue, !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: "*" # In a queue's own policy this means that queue.
            Condition:
              ArnLike:
                aws:SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-*

  # ---- Rights that several roles have

  BasePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Logs, state, notifications and the config
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:Query]
            Resource: !If
              - MakesTable
              - !GetAtt Table.Arn
              - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${ExistingTable}
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/fleetmend/*
          - Effect: Allow
            Action: sns:Publish
            Resource: !Ref Topic
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            Condition: {StringEquals: {"events:source": fleetmend}}
          - !If
            - HasWebhook
            - Effect: Allow
              Action: secretsmanager:GetSecretValue
              Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:fleetmend/webhook*
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub arn:${AWS::Partition}:s3:::${FilesBucket}/fleetmend/*
            - !Ref AWS::NoValue
          - !If
            - ConfigIsInS3
            - Effect: Allow # That one object, so the config needs no FilesBucket.
              Action: s3:GetObject
              Resource: !Join ["", [!Sub "arn:${AWS::Partition}:s3:::", !Join ["", !Split ["s3://", !Ref Config]]]]
            - !Ref AWS::NoValue
          - !If
            - InVpc
            - Effect: Allow # Lambda attaches the function to the VPC with these.
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue
          - !If
            - InVpc
            - Effect: Deny # The function's own code has no use for them.
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
              Condition: {"Null": {"lambda:SourceFunctionArn": "false"}}
            - !Ref AWS::NoValue
  InstancesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: NeedsEc2
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Finding instances, here and in the other accounts
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ec2:DescribeInstances
            Resource: "*"
          - Effect: Allow
            Action: sts:AssumeRole
            Resource: !Sub arn:${AWS::Partition}:iam::*:role/${ReadRoleName}
  AbsencePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: NeedsEc2
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Showing that nothing holds an address
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [ec2:DescribeSubnets, ec2:DescribeNetworkInterfaces]
            Resource: "*"
  ConsulSecretsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasConsul
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Consul's token and TLS files
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${ConsulSecretPrefix}*
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${ConsulSecretPrefix}*
  EksPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasEks
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Finding an EKS cluster's address and authority
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !Sub arn:${AWS::Partition}:eks:*:${AWS::AccountId}:cluster/${EksClusters}
  NomadSecretsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasNomad
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Nomad's token and TLS files
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${NomadSecretPrefix}*
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${NomadSecretPrefix}*
  NomadManagementPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasNomad
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Nomad's management token
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${NomadManagementSecretPrefix}*
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${NomadManagementSecretPrefix}*
  VaultSecretsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasVault
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Vault's token and TLS files
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${VaultSecretPrefix}*
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${VaultSecretPrefix}*
  EtcdSeatsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasEtcd
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Running the document for etcd's seats, on etcd's hosts
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ssm:SendCommand
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${AWS::StackName}-etcd-seats
          - Effect: Allow
            Action: ssm:SendCommand
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition: {StringLike: {"ssm:resourceTag/fleetmend:etcd": "*"}}
          - Effect: Allow
            Action: [ssm:DescribeInstanceInformation, ssm:GetCommandInvocation]
            Resource: "*"

  # ---- Triggers of the clean-ups. A rule takes at most five targets, which is why the sweep has two.
  # Every rule of the stack also takes a probe with its own name, which `fleetmend doctor --deep` sends.

  GroupTerminatedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-group-terminated
      EventPattern:
        $or:
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance Terminate Successful]
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-group-terminated"]}
      Targets:
        - !If
          - HasConsul
          - {Id: consul-hosts, Arn: !GetAtt ConsulHostsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-clients, Arn: !GetAtt NomadClientsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-servers, Arn: !GetAtt NomadServersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasEtcd
          - {Id: etcd-members, Arn: !GetAtt EtcdMembersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasVault
          - {Id: vault-peers, Arn: !GetAtt VaultPeersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
  TerminatedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-terminated
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [terminated]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-terminated"]}
      Targets:
        - !If
          - HasConsul
          - {Id: consul-hosts, Arn: !GetAtt ConsulHostsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-clients, Arn: !GetAtt NomadClientsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-servers, Arn: !GetAtt NomadServersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasEtcd
          - {Id: etcd-members, Arn: !GetAtt EtcdMembersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasVault
          - {Id: vault-peers, Arn: !GetAtt VaultPeersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
  SweepRule:
    Type: AWS::Events::Rule
    Condition: HasConsulOrNomad
    Properties:
      Name: !Sub ${AWS::StackName}-sweep
      ScheduleExpression: !Ref Schedule
      EventPattern:
        source: [fleetmend.probe]
        detail-type: [fleetmend Probe]
        detail: {rule: [!Sub "${AWS::StackName}-sweep"]}
      Targets:
        - !If
          - HasConsul
          - {Id: consul-zombies, Arn: !GetAtt ConsulZombiesQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasConsul
          - {Id: consul-hosts, Arn: !GetAtt ConsulHostsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-clients, Arn: !GetAtt NomadClientsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-servers, Arn: !GetAtt NomadServersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
  PeersSweepRule:
    Type: AWS::Events::Rule
    Condition: HasEtcdOrVault
    Properties:
      Name: !Sub ${AWS::StackName}-peers-sweep
      ScheduleExpression: !Ref Schedule
      EventPattern:
        source: [fleetmend.probe]
        detail-type: [fleetmend Probe]
        detail: {rule: [!Sub "${AWS::StackName}-peers-sweep"]}
      Targets:
        - !If
          - HasEtcd
          - {Id: etcd-members, Arn: !GetAtt EtcdMembersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasVault
          - {Id: vault-peers, Arn: !GetAtt VaultPeersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
  LaunchedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-launched
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [running]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-launched"]}
      Targets:
        - {Id: ledger, Arn: !GetAtt LedgerQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}

  # ---- consul-hosts
  # With any batching window, Lambda may leave an event in a quiet queue for 20 seconds. Without one, a batch has at most
  # ten events, so each clean-up takes the rest of a storm from its queue itself.

  ConsulHostsFunction:
    Type: AWS::Serverless::Function
    Condition: HasConsul
    Properties:
      FunctionName: !Sub ${AWS::StackName}-consul-hosts
      Description: Removes dead hosts from Consul
      CodeUri: functions/consul_hosts
      Role: !GetAtt ConsulHostsRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref ConsulHostsQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt ConsulHostsQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  ConsulHostsQueue:
    Type: AWS::SQS::Queue
    Condition: HasConsul
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  ConsulHostsRole:
    Type: AWS::IAM::Role
    Condition: HasConsul
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref BasePolicy
        - !Ref InstancesPolicy
        - !Ref AbsencePolicy
        - !Ref ConsulSecretsPolicy
        - !If [HasEks, !Ref EksPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt ConsulHostsQueue.Arn

  # ---- consul-zombies

  ConsulZombiesFunction:
    Type: AWS::Serverless::Function
    Condition: HasConsul
    Properties:
      FunctionName: !Sub ${AWS::StackName}-consul-zombies
      Description: Removes service instances whose workload is gone
      CodeUri: functions/consul_zombies
      Role: !GetAtt ConsulZombiesRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref ConsulZombiesQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt ConsulZombiesQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  ConsulZombiesQueue:
    Type: AWS::SQS::Queue
    Condition: HasConsul
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  ConsulZombiesRole:
    Type: AWS::IAM::Role
    Condition: HasConsul
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref BasePolicy
        - !Ref ConsulSecretsPolicy
        - !If [HasNomad, !Ref NomadSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasEks, !Ref EksPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt ConsulZombiesQueue.Arn

  # ---- nomad-clients

  NomadClientsFunction:
    Type: AWS::Serverless::Function
    Condition: HasNomad
    Properties:
      FunctionName: !Sub ${AWS::StackName}-nomad-clients
      Description: Purges Nomad clients whose host is gone
      CodeUri: functions/nomad_clients
      Role: !GetAtt NomadClientsRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref NomadClientsQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt NomadClientsQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  NomadClientsQueue:
    Type: AWS::SQS::Queue
    Condition: HasNomad
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  NomadClientsRole:
    Type: AWS::IAM::Role
    Condition: HasNomad
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref InstancesPolicy, !Ref AbsencePolicy, !Ref NomadSecretsPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt NomadClientsQueue.Arn

  # ---- nomad-servers

  NomadServersFunction:
    Type: AWS::Serverless::Function
    Condition: HasNomad
    Properties:
      FunctionName: !Sub ${AWS::StackName}-nomad-servers
      Description: Removes dead Nomad servers from raft and gossip
      CodeUri: functions/nomad_servers
      Role: !GetAtt NomadServersRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref NomadServersQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt NomadServersQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  NomadServersQueue:
    Type: AWS::SQS::Queue
    Condition: HasNomad
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  NomadServersRole:
    Type: AWS::IAM::Role
    Condition: HasNomad
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref InstancesPolicy, !Ref AbsencePolicy, !Ref NomadSecretsPolicy, !Ref NomadManagementPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt NomadServersQueue.Arn

  # ---- etcd-members

  EtcdMembersFunction:
    Type: AWS::Serverless::Function
    Condition: HasEtcd
    Properties:
      FunctionName: !Sub ${AWS::StackName}-etcd-members
      Description: Removes etcd members whose host is gone
      CodeUri: functions/etcd_members
      Role: !GetAtt EtcdMembersRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref EtcdMembersQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt EtcdMembersQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  EtcdMembersQueue:
    Type: AWS::SQS::Queue
    Condition: HasEtcd
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  EtcdMembersRole:
    Type: AWS::IAM::Role
    Condition: HasEtcd
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref InstancesPolicy, !Ref AbsencePolicy, !Ref EtcdSeatsPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt EtcdMembersQueue.Arn

  # ---- vault-peers

  VaultPeersFunction:
    Type: AWS::Serverless::Function
    Condition: HasVault
    Properties:
      FunctionName: !Sub ${AWS::StackName}-vault-peers
      Description: Removes Vault's raft peers whose host is gone
      CodeUri: functions/vault_peers
      Role: !GetAtt VaultPeersRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref VaultPeersQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt VaultPeersQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  VaultPeersQueue:
    Type: AWS::SQS::Queue
    Condition: HasVault
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  VaultPeersRole:
    Type: AWS::IAM::Role
    Condition: HasVault
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref InstancesPolicy, !Ref AbsencePolicy, !Ref VaultSecretsPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt VaultPeersQueue.Arn

  # ---- ledger

  LedgerFunction:
    Type: AWS::Serverless::Function
    Condition: HasHosts
    Properties:
      FunctionName: !Sub ${AWS::StackName}-ledger
      Description: Binds new instances to their nodes
      CodeUri: functions/ledger
      Role: !GetAtt LedgerRole.Arn
      Environment:
        Variables:
          FLEETMEND_QUEUE: !Ref LedgerQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt LedgerQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}
  LedgerQueue:
    Type: AWS::SQS::Queue
    Condition: HasHosts
    Properties:
      VisibilityTimeout: 240
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 50}
  LedgerRole:
    Type: AWS::IAM::Role
    Condition: HasHosts
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref BasePolicy
        - !Ref InstancesPolicy
        - !If [HasConsul, !Ref ConsulSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasNomad, !Ref NomadSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasEtcd, !Ref EtcdSeatsPolicy, !Ref AWS::NoValue]
        - !If [HasVault, !Ref VaultSecretsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt LedgerQueue.Arn

  # ---- Shared by the workflows

  Machine:
    Type: AWS::StepFunctions::StateMachine
    Condition: HasWorkflows
    Properties:
      StateMachineName: !Sub ${AWS::StackName}-workflows
      RoleArn: !GetAtt MachineRole.Arn
      Definition:
        Comment: Calls a function until its workflow ends. The work's own state is in the table.
        StartAt: Wait
        States:
          Wait: {Type: Wait, SecondsPath: $.retry_after, Next: Step}
          Step:
            Type: Task
            Resource: !Sub arn:${AWS::Partition}:states:::lambda:invoke
            Parameters: {FunctionName.$: $.function, Payload.$: $}
            OutputPath: $.Payload
            Retry: # After a crash or a timeout. This outlasts the lease that the dead step held.
              - {ErrorEquals: [States.ALL], IntervalSeconds: 2, BackoffRate: 2, MaxAttempts: 8}
            Next: Ended?
          Ended?:
            Type: Choice
            Choices:
              - {Variable: $.retry_after, NumericGreaterThan: 0, Next: Wait}
              - {Variable: $.status, StringEquals: failed, Next: Failed}
            Default: Done
          Failed: {Type: Fail, Error: WorkflowFailed, CausePath: $.message}
          Done: {Type: Succeed}
  MachineRole:
    Type: AWS::IAM::Role
    Condition: HasWorkflows
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: states.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !If [HasEtcd, !GetAtt EtcdRestartFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasSalt, !GetAtt SaltWakeFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasHosts, !GetAtt HostDrainFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasHosts, !GetAtt HostRollFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasHosts, !GetAtt HostJoinFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasNomad, !GetAtt NomadDrainFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasNomad, !GetAtt NomadRollFunction.Arn, !Ref AWS::NoValue]
  WorkflowPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasWorkflows
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      Description: Handing work to the state machine, and a failed event to the dead-letter queue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: states:StartExecution
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-workflows
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt DeadLetters.Arn

  # ---- host-drain, and the same function under the name nomad-drain
  # They share a role and the rules. The rules go to exactly one: to nomad-drain where there is a Nomad.
  # The logical ids say Nomad whatever is configured, because a new id would replace the resource.

  HostDrainFunction:
    Type: AWS::Serverless::Function
    Condition: HasHosts
    Properties:
      FunctionName: !Sub ${AWS::StackName}-host-drain
      Description: Takes a host out of its clusters before it goes
      CodeUri: functions/host_drain
      Role: !GetAtt NomadDrainRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Environment:
        Variables:
          FLEETMEND_HOOK: !Ref NomadHookName
          FLEETMEND_GROUPS: !Ref NomadGroups
          FLEETMEND_PARAMETER_CACHE: "120" # Seconds. Hundreds of drains may run at once.
  NomadDrainFunction:
    Type: AWS::Serverless::Function
    Condition: HasNomad
    Properties:
      FunctionName: !Sub ${AWS::StackName}-nomad-drain
      Description: Takes a host out of its clusters before it goes
      CodeUri: functions/nomad_drain
      Role: !GetAtt NomadDrainRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Environment:
        Variables:
          FLEETMEND_HOOK: !Ref NomadHookName
          FLEETMEND_GROUPS: !Ref NomadGroups
          FLEETMEND_PARAMETER_CACHE: "120"
  NomadDrainRole:
    Type: AWS::IAM::Role
    Condition: HasHosts
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref BasePolicy
        - !Ref WorkflowPolicy
        - !Ref InstancesPolicy
        - !If [HasNomad, !Ref NomadSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasNomad, !Ref NomadManagementPolicy, !Ref AWS::NoValue]
        - !If [HasConsul, !Ref ConsulSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasEtcd, !Ref EtcdSeatsPolicy, !Ref AWS::NoValue]
        - !If [HasVault, !Ref VaultSecretsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [autoscaling:RecordLifecycleActionHeartbeat, autoscaling:CompleteLifecycleAction]
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${NomadGroups}
              - Effect: Allow # For the doctor, and to say how long a hook can hold a server.
                Action: [autoscaling:DescribeAutoScalingGroups, autoscaling:DescribeLifecycleHooks]
                Resource: "*"
  NomadDrainPermission:
    Type: AWS::Lambda::Permission
    Condition: HasHosts
    Properties:
      FunctionName: !If [HasNomad, !Ref NomadDrainFunction, !Ref HostDrainFunction]
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-drain-*
  NomadHookRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-drain-hook
      EventPattern:
        $or:
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-terminate Lifecycle Action]
            detail: {LifecycleHookName: [!Ref NomadHookName]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-drain-hook"]}
      Targets:
        - Id: !If [HasNomad, nomad-drain, host-drain]
          Arn: !If [HasNomad, !GetAtt NomadDrainFunction.Arn, !GetAtt HostDrainFunction.Arn]
          DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
  NomadSpotRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-drain-spot
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Spot Instance Interruption Warning]
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-drain-spot"]}
      Targets:
        - Id: !If [HasNomad, nomad-drain, host-drain]
          Arn: !If [HasNomad, !GetAtt NomadDrainFunction.Arn, !GetAtt HostDrainFunction.Arn]
          DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
  NomadStartedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-drain-started
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [running]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-drain-started"]}
      Targets:
        - Id: !If [HasNomad, nomad-drain, host-drain]
          Arn: !If [HasNomad, !GetAtt NomadDrainFunction.Arn, !GetAtt HostDrainFunction.Arn]
          DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
  NomadReturnedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-drain-returned
      EventPattern:
        $or:
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance Launch Successful]
            detail: {Origin: [WarmPool]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-drain-returned"]}
      Targets:
        - Id: !If [HasNomad, nomad-drain, host-drain]
          Arn: !If [HasNomad, !GetAtt NomadDrainFunction.Arn, !GetAtt HostDrainFunction.Arn]
          DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}

  # ---- host-roll, and the same function under the name nomad-roll

  HostRollFunction:
    Type: AWS::Serverless::Function
    Condition: HasHosts
    Properties:
      FunctionName: !Sub ${AWS::StackName}-host-roll
      Description: Replaces groups of servers and clients, the leaders last
      CodeUri: functions/host_roll
      Role: !GetAtt NomadRollRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
  NomadRollFunction:
    Type: AWS::Serverless::Function
    Condition: HasNomad
    Properties:
      FunctionName: !Sub ${AWS::StackName}-nomad-roll
      Description: Replaces groups of servers and clients, the leaders last
      CodeUri: functions/nomad_roll
      Role: !GetAtt NomadRollRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
  NomadRollRole:
    Type: AWS::IAM::Role
    Condition: HasHosts
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref BasePolicy
        - !Ref WorkflowPolicy
        - !Ref InstancesPolicy
        - !If [HasNomad, !Ref NomadSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasNomad, !Ref NomadManagementPolicy, !Ref AWS::NoValue]
        - !If [HasConsul, !Ref ConsulSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasEtcd, !Ref EtcdSeatsPolicy, !Ref AWS::NoValue]
        - !If [HasVault, !Ref VaultSecretsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - autoscaling:UpdateAutoScalingGroup
                  - autoscaling:TerminateInstanceInAutoScalingGroup
                  - autoscaling:SuspendProcesses
                  - autoscaling:ResumeProcesses
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${NomadGroups}
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeInstanceRefreshes
                  - autoscaling:DescribeScalingActivities
                  - ec2:DescribeLaunchTemplates
                Resource: "*"

  # ---- host-join

  HostJoinFunction:
    Type: AWS::Serverless::Function
    Condition: HasHosts
    Properties:
      FunctionName: !Sub ${AWS::StackName}-host-join
      Description: Holds a new host until it has joined its clusters
      CodeUri: functions/host_join
      Role: !GetAtt HostJoinRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Environment:
        Variables:
          FLEETMEND_JOIN_HOOK: !Ref JoinHookName
          FLEETMEND_GROUPS: !Ref NomadGroups
          FLEETMEND_PARAMETER_CACHE: "120" # Seconds. Hundreds of hosts may join at once.
  HostJoinRole:
    Type: AWS::IAM::Role
    Condition: HasHosts
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: # It only reads the clusters, so it gets no management token.
        - !Ref BasePolicy
        - !Ref WorkflowPolicy
        - !Ref InstancesPolicy
        - !If [HasNomad, !Ref NomadSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasConsul, !Ref ConsulSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasEtcd, !Ref EtcdSeatsPolicy, !Ref AWS::NoValue]
        - !If [HasVault, !Ref VaultSecretsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [autoscaling:RecordLifecycleActionHeartbeat, autoscaling:CompleteLifecycleAction]
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${NomadGroups}
              - Effect: Allow
                Action: [autoscaling:DescribeAutoScalingGroups, autoscaling:DescribeLifecycleHooks]
                Resource: "*"
  HostJoinPermission:
    Type: AWS::Lambda::Permission
    Condition: HasHosts
    Properties:
      FunctionName: !Ref HostJoinFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt JoinHookRule.Arn
  JoinHookRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-join-hook
      EventPattern:
        $or:
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-launch Lifecycle Action]
            detail: {LifecycleHookName: [!Ref JoinHookName]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-join-hook"]}
      Targets:
        - Id: host-join
          Arn: !GetAtt HostJoinFunction.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}

  # ---- etcd-restart

  EtcdRestartFunction:
    Type: AWS::Serverless::Function
    Condition: HasEtcd
    Properties:
      FunctionName: !Sub ${AWS::StackName}-etcd-restart
      Description: Gets renewed certificates loaded, one member at a time
      CodeUri: functions/etcd_restart
      Role: !GetAtt EtcdRestartRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
  EtcdRestartRole:
    Type: AWS::IAM::Role
    Condition: HasEtcd
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref WorkflowPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ssm:SendCommand
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${EtcdDocument}
              - Effect: Allow
                Action: ssm:SendCommand
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition: {StringLike: {"ssm:resourceTag/fleetmend:etcd": "*"}}
              - Effect: Allow
                Action: [ssm:DescribeInstanceInformation, ssm:GetCommandInvocation, ec2:DescribeInstances]
                Resource: "*"
  EtcdRestartPermission:
    Type: AWS::Lambda::Permission
    Condition: HasEtcd
    Properties:
      FunctionName: !Ref EtcdRestartFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-etcd-*
  EtcdUploadRule:
    Type: AWS::Events::Rule
    Condition: HasEtcdBucket
    Properties:
      Name: !Sub ${AWS::StackName}-etcd-upload
      EventPattern:
        $or:
          - source: [aws.s3]
            detail-type: [Object Created]
            detail: {bucket: {name: [!Ref EtcdBucket]}, object: {key: [{prefix: !Ref EtcdPrefix}]}}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-etcd-upload"]}
      Targets:
        - {Id: etcd-restart, Arn: !GetAtt EtcdRestartFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  EtcdRenewalRule:
    Type: AWS::Events::Rule
    Condition: HasEtcdCertificates
    Properties:
      Name: !Sub ${AWS::StackName}-etcd-renewal
      EventPattern:
        $or:
          - source: [aws.acm]
            detail-type: [ACM Certificate Available]
            resources: !Ref EtcdCertificates
            detail: {Action: [RENEWAL, REIMPORT]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-etcd-renewal"]}
      Targets:
        - {Id: etcd-restart, Arn: !GetAtt EtcdRestartFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  EtcdSweepRule:
    Type: AWS::Events::Rule
    Condition: HasEtcd
    Properties:
      Name: !Sub ${AWS::StackName}-etcd-sweep
      ScheduleExpression: !Ref WorkflowSchedule
      EventPattern:
        source: [fleetmend.probe]
        detail-type: [fleetmend Probe]
        detail: {rule: [!Sub "${AWS::StackName}-etcd-sweep"]}
      Targets:
        - {Id: etcd-restart, Arn: !GetAtt EtcdRestartFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  EtcdDocument:
    Type: AWS::SSM::Document
    Condition: HasEtcd
    Properties:
      Name: !Sub ${AWS::StackName}-etcd
      DocumentType: Command
      DocumentFormat: JSON
      UpdateMethod: NewVersion
      Content:
        schemaVersion: "2.2"
        description: Inspects an etcd member's certificates, installs staged ones, and restarts it. It prints no key.
        parameters: # SSM pastes these into the script, so no pattern allows a character that a shell reads.
          Operation: {type: String, allowedValues: [locate, inspect, change, restore, restage, dependant, find, clean]}
          Deadline: {type: String, allowedPattern: '^[0-9]{10}$'}
          Unit: {type: String, allowedPattern: '^[A-Za-z0-9_][A-Za-z0-9_.@-]*$'}
          User: {type: String, default: none, allowedPattern: '^[A-Za-z0-9_][A-Za-z0-9_.@-]*$'}
          Files: {type: String, allowedPattern: '^((none|/[A-Za-z0-9_.@+/-]+) ){5}(none|/[A-Za-z0-9_.@+/-]+)$'}
          Endpoints: {type: String, allowedPattern: '^[0-9.]+:[0-9]+ [0-9.]+:[0-9]+$'}
          Source: {type: String, default: none, allowedPattern: '^(none|/[A-Za-z0-9_.@+/-]+|arn:[a-z0-9:/-]+)$'}
          Roll: {type: String, default: none, allowedPattern: '^(none|[0-9a-f]{16})$'}
          Epoch: {type: String, default: "0", allowedPattern: '^[0-9]+$'}
          Marker: {type: String, default: "0", allowedPattern: '^[0-9a-f-]+$'}
          Expect: {type: String, default: "0", allowedPattern: '^[0-9a-f]+$'}
          Install: {type: String, default: none, allowedValues: [none, bundle, ca, leaf, all]}
          Restart: {type: String, default: "false", allowedValues: ["true", "false"]}
          ExpectStaged: {type: String, default: none, allowedPattern: '^(none|[0-9a-f]+)$'}
          CheckSource: {type: String, default: "false", allowedValues: ["true", "false"]}
          # The lists of URLs. \x5b and \x5d are the square brackets of an IPv6 address.
          Urls: {type: String, default: none, allowedPattern: '^(none|http[A-Za-z0-9_.:/ \x5b\x5d-]+)$'}
          Peers: {type: String, default: none, allowedPattern: '^(none|http[A-Za-z0-9_.:/ \x5b\x5d-]+)$'}
          Voters: {type: String, default: none, allowedPattern: '^(none|http[A-Za-z0-9_.:/, \x5b\x5d-]+)$'}
          Supervised: {type: String, default: "false", allowedValues: ["true", "false"]}
          FoundFiles: {type: String, default: none, allowedPattern: '^(none|/[A-Za-z0-9_.@+/ -]+)$'}
          CaFile: {type: String, default: none, allowedPattern: '^(none|/[A-Za-z0-9_.@+/-]+)$'}
          AddCa: {type: String, default: none, allowedPattern: '^[A-Za-z0-9+/=,]+$'}
          Served: {type: String, default: none, allowedPattern: '^[A-Za-z0-9+/=,]+$'}
        mainSteps:
          - name: etcd
            action: aws:runShellScript
            inputs:
              timeoutSeconds: 60
              runCommand:
                - |
                  # Generated from fleetmend/systems/etcd/on_member.sh by `make documents`.
                  operation='{{Operation}}'
                  deadline='{{Deadline}}'
                  unit='{{Unit}}'
                  user='{{User}}'
                  files='{{Files}}'
                  endpoints='{{Endpoints}}'
                  source='{{Source}}'
                  roll='{{Roll}}'
                  epoch='{{Epoch}}'
                  marker='{{Marker}}'
                  expect='{{Expect}}'
                  install='{{Install}}'
                  restart='{{Restart}}'
                  expect_staged='{{ExpectStaged}}'
                  check_source='{{CheckSource}}'
                  urls='{{Urls}}'
                  peers='{{Peers}}'
                  voters='{{Voters}}'
                  supervised='{{Supervised}}'
                  found_files='{{FoundFiles}}'
                  ca_file='{{CaFile}}'
                  add_ca='{{AddCa}}'
                  served='{{Served}}'
                  # shellcheck shell=sh
                  # Finds and inspects an etcd member, installs staged certificates, restarts it, and puts files back. It prints no key.
                  #
                  # etcd reads its certificate and key for each new connection, so a file is live as soon as it has its name. A live
                  # file is therefore never written to: a complete copy is made beside it, and renamed over it.
                  # A command may arrive late or twice, and the host may stop after any line. Every operation is safe to repeat.
                  #
                  # A roll keeps this in /var/lib/fleetmend/etcd/ROLL:
                  #   located, shares-its-port what `locate` last saw of the process, and whether another etcd has its port number
                  #   staged/                  cert, key and ca, as the source had them
                  #   first-staged/            the same from before the first restage
                  #   steps-EPOCH/N.MARKER/    a change that has begun: old/ has all live files as they were, new/ what it installs
                  #   backup-EPOCH/            the backups of release 406b47b, which kept no steps
                  #   MARKER                   the step has run to its end
                  #   restored-EPOCH, closed   these turn away a command that arrives after a restore or the clean-up
                  set -eu
                  umask 077
                  export LC_ALL=C

                  # The parameters, with the document's defaults. No path or URL has a space or a wildcard, so lists split safely.
                  : "${operation:?}" "${deadline:?}" "${unit:?}" "${user:=none}" "${files:?}" "${endpoints:?}" "${urls:=none}"
                  : "${source:=none}" "${roll:=none}" "${epoch:=0}" "${marker:=0}" "${expect:=0}" "${expect_staged:=none}"
                  : "${install:=none}" "${restart:=false}" "${check_source:=false}" "${peers:=none}" "${voters:=none}"
                  : "${supervised:=false}" "${found_files:=none}" "${ca_file:=none}" "${add_ca:=none}" "${served:=none}"
                  # shellcheck disable=SC2086
                  set -- $files $endpoints
                  # A port with no TLS has no files, and one that checks no caller may have no CA file. `none` then becomes empty.
                  client_cert=${1#none} client_key=${2#none} client_ca=${3#none} peer_cert=${4#none} peer_key=${5#none} peer_ca=${6#none}
                  files="$client_cert $client_key $client_ca $peer_cert $peer_key $peer_ca"
                  address=${7%:*} client_port=${7#*:}
                  [ "$address" != 0.0.0.0 ] || address=${FLEETMEND_ADDRESS:-}
                  [ "$urls" != none ] || urls="https://$7 https://$8 https://$7"
                  # shellcheck disable=SC2086
                  set -- $urls
                  client_url=$1 peer_url=$2 health_url=$3
                  peers=${peers#none} voters=${voters#none} found_files=${found_files#none}

                  home=${FLEETMEND_HOME:-/var/lib/fleetmend}/etcd
                  scratch=$home/scratch # For this command alone.
                  locked=false
                  changing=false        # True from the first thing that this command does to a live file or a process.
                  prepared=             # The live files that have their next content beside them.

                  # These exit statuses promise that nothing was changed. `Refusal` in commands.py has the same numbers.
                  LATE=80 BUSY=81 CHANGED=82 VOTER_UNHEALTHY=83 CLOSED=84 HOST_FAULT=85
                  PART_WAY=1

                  refuse() {
                    echo "fleetmend: $2" >&2
                    exit "$1"
                  }

                  on_exit() {
                    status=$?
                    set +e
                    for target in $prepared; do rm -f "$target.fleetmend"; done
                    if $locked; then rm -rf "$scratch"; fi
                    if [ "$status" = 0 ]; then exit 0; fi
                    if $changing; then exit "$PART_WAY"; fi
                    if [ "$status" -ge "$LATE" ] && [ "$status" -le "$HOST_FAULT" ]; then exit "$status"; fi
                    exit "$HOST_FAULT"
                  }

                  require_in_time() {
                    [ "$(date +%s)" -le "$deadline" ] || refuse "$LATE" "the command arrived too late; is this host's clock right?"
                  }

                  # The document has these files' text in place of the lines that name them.
                  # Reading certificates, and replacing live files. A function in round brackets keeps its variables to itself.

                  same_content() (
                    [ -f "$1" ] && [ -f "$2" ] && one=$(sha256sum <"$1") && other=$(sha256sum <"$2") && [ "$one" = "$other" ]
                  )

                  one_line() { tr -d '\n'; }

                  # SSM cuts a command's output at 24,000 characters.
                  packed() { gzip | base64 | one_line; }

                  short_digest() { sha256sum | cut -c1-32; }

                  # The name of a live file's copies.
                  flat_name() { echo "$1" | tr / %; }

                  # Prints whole certificates and nothing else, so a key in the same file stays here. `!` marks one that has no end.
                  certificates() {
                    awk '{ sub(/\r$/, "") }
                      /-----END CERTIFICATE-----/ && inside { printf "%s,", text }
                      /-----/ { inside = 0 }
                      inside { text = text $1 }
                      /-----BEGIN CERTIFICATE-----/ { inside = 1; text = "" }
                      END { if (inside) printf "!" }' "$@"
                  }

                  # There is at least one PEM block, and the file does not stop within a block or its first line.
                  is_whole_pem() {
                    awk '/^-----BEGIN .*-----/ { unended++; next }
                      /^-----END .*-----/ { unended--; ended++; cut = 0; next }
                      { cut = /^-/ }
                      END { exit !(ended && !unended && !cut) }' "$1"
                  }

                  public_key() { openssl pkey -in "$1" -passin pass: -pubout -outform DER 2>/dev/null | base64 | one_line; }

                  key_fits() (
                    cert=$1 key=$2
                    of_cert=$(SSL_CERT_FILE=/dev/null openssl x509 -in "$cert" -noout -pubkey 2>/dev/null) &&
                      of_key=$(openssl pkey -in "$key" -passin pass: -pubout 2>/dev/null) && [ "$of_cert" = "$of_key" ]
                  )

                  # One CA at a time: of several with the same name openssl may try only the first, and etcd tries them all.
                  ca_covers() (
                    ca=$1 cert=$2
                    shift 2
                    starts=$(awk '/-----BEGIN CERTIFICATE-----/ { print NR }' "$ca")
                    for start in $starts; do
                      if sed -n "$start,/-----END CERTIFICATE-----/p" "$ca" | SSL_CERT_FILE=/dev/null \
                        openssl verify "$@" -partial_chain -CAfile /dev/stdin -untrusted "$cert" "$cert" >/dev/null 2>&1; then return; fi
                    done
                    return 1
                  )

                  bundle_of() { cat "$1" && echo && cat "$2"; }

                  # Says so if two of certificate, key and CA are one file, perhaps through a link: to install one would destroy the other.
                  shared_file() (
                    for pair in "certificate $client_cert" "key $client_key" "CA $client_ca" \
                      "certificate $peer_cert" "key $peer_key" "CA $peer_ca"; do
                      [ -z "${pair#* }" ] || echo "${pair%% *} $(readlink -f "${pair#* }")"
                    done | awk '{ path = substr($0, length($1) + 2) }
                      path != "" && path in role && role[path] != $1 && !said++ {
                        print path " is both the " role[path] " and the " $1 " file; they must be separate files to be installed"
                      }
                      { role[path] = $1 }'
                  )

                  # Writes a live file's next content beside it, with its owner and mode. If the disk is full, it shows here.
                  prepare() {
                    target=$(readlink -f "$1") content=$2
                    case "$prepared " in *" $target "*) return ;; esac # Both ports may use one file.
                    prepared="$prepared $target"
                    rm -f "$target.fleetmend"
                    cp -p "$target" "$target.fleetmend"
                    cp "$content" "$target.fleetmend"
                    sync "$target.fleetmend"
                    same_content "$content" "$target.fleetmend" || refuse "$HOST_FAULT" "cannot write beside $target; is the disk full?"
                  }

                  # Only renames, and nothing between them: a certificate and its key disagree until both have moved.
                  swap_in_prepared() {
                    for target in $prepared; do
                      changing=true
                      mv -f "$target.fleetmend" "$target"
                    done
                    for target in $prepared; do sync "${target%/*}/"; done
                  }

                  # etcd's process, and how to call it.

                  main_pid() (
                    property=$(systemctl show --property MainPID "$1") && echo "${property#MainPID=}"
                  )

                  # Prints PID-START, with the start in clock ticks since boot, because a pid alone comes round again. Empty if none runs.
                  process_with_pid() (
                    started=$(sed 's/.*) //' "/proc/${1:-0}/stat" 2>/dev/null | cut -d' ' -f20)
                    echo "${started:+$1-$started}"
                  )

                  # The etcd on the client port. The unit stands in while that starts or ends, and for one behind Docker's proxy.
                  current_process() (
                    pid=$(etcd_sockets | choose_etcd)
                    if [ -z "$pid" ] && ! $supervised && command -v systemctl >/dev/null; then pid=$(main_pid "$unit") || exit; fi
                    process_with_pid "$pid"
                  )

                  # By the time of the last change of the file, or of the link to it. Unlike the modification time, it cannot be set.
                  # Its arguments are the file, the process as PID-START and, if it must be newer by so much, a margin in seconds.
                  is_newer_than_process() (
                    born=$(awk -v now="$(date +%s.%N)" -v ticks="${2#*-}" -v hertz="$(getconf CLK_TCK)" -v margin="${3:-0}" \
                      '{ printf "%.2f", now - $1 + ticks / hertz + margin }' /proc/uptime)
                    [ -n "$(find -L "$1" -newerct "@$born" && find "$1" -newerct "@$born")" ]
                  )

                  # The server's certificate is not verified, because it may be the expired one that is being replaced.
                  request() (
                    cert=$1 key=$2
                    shift 2
                    if [ -n "$cert" ]; then set -- --cert "$cert" --key "$key" "$@"; fi
                    curl --disable --silent --globoff --http1.1 --insecure --noproxy '*' --max-time 2 "$@"
                  )

                  # What a member's ports, and those of its peers, answer.

                  # -CAfile makes openssl send the certificate's chain, and SSL_CERT_FILE saves it from loading public authorities.
                  tls_client() (
                    url=$1 cert=$2 key=$3
                    shift 3
                    SSL_CERT_FILE=/dev/null timeout 2 openssl s_client -connect "${url#https://}" \
                      -cert "$cert" -key "$key" -pass pass: -CAfile "$cert" "$@"
                  )

                  # Prints all that openssl says about one request. Under TLS 1.3 a refusal comes after the handshake, and a request
                  # that crosses it resets the connection before the alert is read. Hence the pause.
                  tls_transcript() {
                    { sleep 0.1 && printf 'GET /version HTTP/1.0\r\n\r\n'; } 2>/dev/null | tls_client "$@" -ign_eof 2>&1 ||
                      [ $? != 124 ] || echo "timed out"
                  }

                  # Prints `accepted`; `alert` or `closed` if that happened three times in five more tries; or nothing, for unknown.
                  # curl gives an alert and a reset the same exit status, so openssl is asked why it failed.
                  judge_port() (
                    url=$1 cert=$2 key=$3 alerts=0 closes=0 status=0
                    request "$cert" "$key" "$url/version" >/dev/null || status=$?
                    case $status in
                    0) echo accepted && return ;;
                    28) return 0 ;; # No answer in time.
                    esac
                    [ -n "$cert" ] || return 0 # Such a port has no certificate to refuse.
                    for _ in 1 2 3 4 5; do
                      case $(tls_transcript "$url" "$cert" "$key") in
                      *HTTP/1.[01]\ [1-5][0-9][0-9]*) echo accepted && return ;;
                      # The alerts that are about a certificate (RFC 8446, section 6).
                      *"SSL alert number "4[2-689]* | *"SSL alert number 116"*) alerts=$((alerts + 1)) ;;
                      *"timed out" | *connect:errno=111*) return 0 ;; # Silence, or nothing listens.
                      *"END CERTIFICATE"*closed) closes=$((closes + 1)) ;;
                      esac
                      if [ "$alerts" = 3 ]; then echo alert && return; fi
                      if [ "$closes" = 3 ]; then echo closed && return; fi
                    done
                  )

                  # Prints `healthy` or `unhealthy`, or nothing if that client port does not let this host in.
                  health_at() (
                    url=$1 cert=$client_cert key=$client_key
                    for _ in live staged; do
                      status=0
                      request "$cert" "$key" "$url/version" >/dev/null || status=$?
                      [ "$status" != 28 ] || return 0 # No answer in time, which another certificate will not mend.
                      if [ "$status" = 0 ]; then
                        if request "$cert" "$key" "$url/health" | grep -q '"health": *"true"'; then
                          echo healthy && return
                        fi
                        echo unhealthy && return
                      fi
                      cert=$staged/cert key=$staged/key
                    done
                  )

                  # Members need reach only each other's peer port. Then that must answer, and this host's own etcd must have a quorum.
                  is_healthy_voter() (
                    its_health_url=${1%,*} its_peer_url=${1#*,}
                    health=$(health_at "$its_health_url")
                    if [ -z "$health" ] && request "$peer_cert" "$peer_key" "$its_peer_url/version" >/dev/null; then
                      health=$(health_at "$health_url")
                    fi
                    [ "$health" = healthy ]
                  )

                  # A command can be held up while another member dies, so the planner's own look at them is not enough.
                  # All at once, so that closed ports cost one timeout between them.
                  require_healthy_voters() {
                    healthy=$(
                      for voter in $voters; do { is_healthy_voter "$voter" && printf ' %s ' "$voter"; } & done
                      wait
                    )
                    for voter in $voters; do
                      case $healthy in
                      *" $voter "*) ;;
                      *) refuse "$VOTER_UNHEALTHY" "the member at ${voter%,*} is not healthy, so this one was not restarted" ;;
                      esac
                    done
                  }

                  # Finding etcd by its client port, and describing its process. layout.py reads those lines.

                  # Prints the address and the inode of each socket that listens on the client port, as /proc/net has them.
                  client_sockets() {
                    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
                      awk -v port="$(printf %04X "$client_port")" '$4 == "0A" && split($2, at, ":") && at[2] == port { print at[1], $10 }'
                  }

                  # The same sockets, each with the pid of the etcd that holds it. Docker's proxy or a balancer may hold one too.
                  etcd_sockets() (
                    named_etcd=$(grep -ls '^etcd' /proc/[0-9]*/comm | cut -d/ -f3)
                    client_sockets | while read -r at inode; do
                      for pid in $named_etcd; do
                        if [ -n "$(find "/proc/$pid/fd" -lname "socket:?$inode?" 2>/dev/null)" ]; then echo "$at $pid"; fi
                      done
                    done
                  )

                  # Reads `etcd_sockets`, and prints the pid of this host's etcd: the one on the host's address, or else the only one.
                  # Where a roll has seen several, only the address counts, so that a neighbour is not taken for a member that is down.
                  choose_etcd() (
                    own=$(echo "$address" | awk -F. 'NF == 4 { printf "%02X%02X%02X%02X", $4, $3, $2, $1 }')
                    if [ -e "$work/shares-its-port" ]; then alone=0; else alone=1; fi
                    awk -v own="at $own" -v alone="$alone" '"at " $1 == own { chosen = $2 } NF && !seen[$2]++ { count++; only = $2 }
                      END { if (chosen) print chosen; else if (count == 1 && alone) print only }'
                  )

                  # Prints NAME=VALUE for the flags and variables that say where etcd listens and what it reads. Others may be secrets.
                  settings_of() (
                    wanted='^(config-file|(listen|advertise|initial-advertise)-[a-z-]+-urls|[a-z-]*(cert|key|ca)-file)(=|$)'
                    tr '\0' '\n' <"/proc/$1/environ" | awk -v wanted="$wanted" 'sub(/^ETCD_/, "") && (at = index($0, "=")) {
                      name = tolower(substr($0, 1, at)); gsub(/_/, "-", name); if (name ~ wanted) print name substr($0, at + 1) }'
                    tr '\0' '\n' <"/proc/$1/cmdline" | awk -v wanted="$wanted" 'name { print name "=" $0; name = ""; next }
                      sub(/^--?/, "") && $0 ~ wanted { if (index($0, "=")) print; else name = $0 }'
                  )

                  # Of the file as the process sees it, the entries with its URLs and TLS files. It is YAML, and so may be JSON.
                  print_config_file() (
                    pid=$1 path=$2 keys='(listen|advertise|initial-advertise)-[a-z-]+-urls|(client|peer)-transport-security'
                    case $path in /*) file=/proc/$pid/root$path ;; *) file=/proc/$pid/cwd/$path ;; esac
                    [ -f "$file" ] && [ -r "$file" ] || return 0
                    echo config-read
                    # The margin is for a file that was written just before the start, which is known only roughly.
                    if is_newer_than_process "$file" "$(process_with_pid "$pid")" 1; then echo config-changed; fi
                    # Without a byte-order mark, comments and the mark of a document's start.
                    text=$(LC_ALL=C awk 'NR == 1 { sub(/^\357\273\277/, "") } { sub(/\r$/, ""); sub(/^---/, "") } !/^[ \t]*#/' "$file")
                    if [ "$(printf %s "$text" | tr -d '[:space:]' | cut -c1)" = "{" ]; then
                      printf '%s\n' "$text" | tr '\t\n' '  ' |
                        grep -Eo "\"($keys)\" *: *(\"[^\"]*\"|[{][^}]*[}])" | sed 's/" *:/": /; s/^/config |/'
                    else
                      # An entry goes on until the next line that is indented as little as the file's first.
                      printf '%s\n' "$text" | awk -v wanted="^ *[\"']?($keys)[\"']? *:" '{ sub(/[ \t]#.*/, "") } !NF { next }
                        { match($0, /^ */); if (!entries++) margin = RLENGTH }
                        RLENGTH <= margin { keep = $0 ~ wanted }
                        keep { print "config |" $0 }'
                    fi
                  )

                  describe_units() (
                    pid=$1
                    command -v systemctl >/dev/null || return 0
                    # A service that has merely started etcd, such as cron or Docker, has another main process.
                    own_unit=$(sed -n 's|.*/\([^/]*\)\.service$|\1|p' "/proc/$pid/cgroup" | head -n 1)
                    if [ -n "$own_unit" ] && [ "$(main_pid "$own_unit" 2>/dev/null)" = "$pid" ]; then echo "own-unit $own_unit"; fi
                    main=$(main_pid "$unit" 2>/dev/null) || return 0
                    echo "unit.pid $main"
                    echo "unit.program $(readlink "/proc/$main/exe" | sed 's|.*/||; s/ (deleted)$//')"
                    while [ "${pid:-0}" -gt 1 ]; do
                      echo "lineage $pid"
                      pid=$(awk '$1 == "PPid:" { print $2 }' "/proc/$pid/status" 2>/dev/null)
                    done
                  )

                  # Fails if the process has ended meanwhile: its flags would then read as none, which means no TLS.
                  describe_process() (
                    pid=$1
                    settings=$(settings_of "$pid")
                    echo "pid $pid"
                    echo "user $(id -un "$(awk '$1 == "Uid:" { print $3 }' "/proc/$pid/status")" 2>/dev/null)"
                    echo "directory $(readlink "/proc/$pid/cwd")"
                    [ "/proc/$pid/root" -ef / ] || echo contained
                    printf '%s\n' "$settings" | sed 's/^/setting /'
                    config_file=$(printf '%s\n' "$settings" | sed -n 's/^config-file=//p' | tail -n 1)
                    [ -z "$config_file" ] || print_config_file "$pid" "$config_file"
                    $supervised || describe_units "$pid"
                    [ -n "$(tr -d '\0' <"/proc/$pid/cmdline")" ]
                  )

                  # Copying the source's files, so that a roll installs the ones that were checked.

                  staged_digest() { cat "$1/cert" "$1/key" "$1/ca" | short_digest; }

                  # Each of these copies cert, key and ca into the directory $1, or prints what is wrong and fails.
                  fetch_from_acm() (
                    into=$1 phrase=$scratch/phrase exported=$scratch/export
                    openssl rand -hex 24 | one_line >"$phrase" || { echo "cannot write to $home; is the disk full?" && exit 1; }
                    aws acm export-certificate --region "$(echo "$source" | cut -d: -f4)" --certificate-arn "$source" \
                      --passphrase "fileb://$phrase" --output text --query '[Certificate,CertificateChain,PrivateKey]' >"$exported" ||
                      { echo "cannot export $source; see this instance's role and its free disk space" && exit 1; }
                    if ! awk -v RS='\t' -v to="$into/" 'BEGIN { split("cert ca sealed", name, " ") } { print > (to name[NR]) }' \
                      "$exported" || ! openssl pkey -in "$into/sealed" -passin "file:$phrase" -out "$into/key" ||
                      ! is_whole_pem "$into/key"; then
                      echo "cannot unpack the export of $source; is the disk full?" && exit 1
                    fi
                    rm "$into/sealed"
                  )

                  fetch_from_puppet() (
                    into=$1
                    # An agent has one key. A Puppet server has many, and its own is named after it.
                    name=$(ls "$source/private_keys" 2>/dev/null) || :
                    [ -f "$source/private_keys/$name" ] || name=$(hostname -f).pem
                    for pair in "cert certs/$name" "key private_keys/$name" "ca certs/ca.pem"; do
                      from=$source/${pair#* } to=$into/${pair%% *}
                      [ -r "$from" ] || { echo "cannot read $from" && exit 1; }
                      cp "$from" "$to" || { echo "cannot copy $from to $home; is the disk full?" && exit 1; }
                    done
                  )

                  fetch_source() {
                    mkdir -p "$fetched" || { echo "cannot write to $home; is the disk full?" && return 1; }
                    case $source in
                    arn:*) fetch_from_acm "$fetched" ;;
                    *) fetch_from_puppet "$fetched" ;;
                    esac
                  }

                  # The directory gets its name last, so staged files are complete or absent.
                  stage_fetched() { sync "$fetched"/* && mv "$fetched" "$staged"; }

                  restage() {
                    if [ -d "$staged" ] && [ "$(staged_digest "$staged")" = "$expect_staged" ]; then return; fi
                    problem=$(fetch_source) || refuse "$HOST_FAULT" "$problem"
                    [ "$(staged_digest "$fetched")" = "$expect_staged" ] || refuse "$CHANGED" "$source changed since it was checked"
                    if [ -d "$staged" ]; then
                      # The first ones are kept, because they are the only record of what release 406b47b installed.
                      if [ -d "$work/first-staged" ]; then mv "$staged" "$scratch/replaced"; else mv "$staged" "$work/first-staged"; fi
                    fi
                    stage_fetched
                  }

                  # The operations `locate` and `inspect`. layout.py and report.py read the lines that they print.

                  # A roll keeps the last answer, because the files of a member that is down must still be found.
                  locate() {
                    sockets=$(etcd_sockets)
                    pid=$(echo "$sockets" | choose_etcd)
                    etcds=$(echo "$sockets" | awk 'NF && !seen[$2]++' | wc -l)
                    if [ "$etcds" -gt 1 ]; then touch "$work/shares-its-port" || :; fi
                    if [ -n "$pid" ] && found=$(describe_process "$pid" 2>/dev/null); then
                      if printf '%s\n' "$found" >"$scratch/located"; then mv "$scratch/located" "$work/located" || :; fi 2>/dev/null
                    else
                      found=$(cat "$work/located" 2>/dev/null) || :
                    fi
                    printf '%s\n' "address $address" "login $(id -un)" "sockets $(client_sockets | wc -l)" "etcds $etcds" "$found" | packed
                  }

                  describe() (
                    name=$1 cert=$2 key=$3 ca=$4
                    echo "$name.cert $(certificates "$cert")"
                    echo "$name.key $(public_key "$key")"
                    [ -z "$ca" ] || echo "$name.ca $(certificates "$ca")"
                  )

                  describe_directory() {
                    describe "$1" "$2/cert" "$2/key" "$2/ca"
                    echo "$1.digest $(staged_digest "$2")"
                  }

                  inspect_source() {
                    shared_file | sed 's/^/problem /'
                    if [ ! -d "$staged" ]; then
                      problem=$(fetch_source) || { echo "problem $problem" && return; }
                      stage_fetched || { echo "problem cannot write to $home; is the disk full?" && return; }
                      if $check_source; then describe_directory source "$staged"; fi
                    elif $check_source; then
                      if problem=$(fetch_source); then describe_directory source "$fetched"; else echo "source.problem $problem"; fi
                    fi
                    describe_directory staged "$staged"
                  }

                  etcd_can_read() {
                    if [ "$user" = none ] || [ "$(id -un)" = "$user" ]; then test -r "$1"; else su -s /bin/sh -c "test -r $1" "$user"; fi
                  }

                  # A path that etcd's flags give is a path in its container, if it has one.
                  is_what_etcd_reads() {
                    case " $found_files " in
                    *" $1 "*) [ ! -e "/proc/${process%-*}/root$1" ] || [ "/proc/${process%-*}/root$1" -ef "$1" ] ;;
                    esac
                  }

                  inspect_files() (
                    side=$1 cert=$2 key=$3 ca=$4
                    for file in $cert $key $ca; do
                      is_what_etcd_reads "$file" ||
                        { echo "problem etcd reads $file in its container; give the host's paths as \`files\` and \`peer_files\`" && return 1; }
                      [ -f "$file" ] || { echo "problem $file is missing" && return 1; }
                      etcd_can_read "$file" || { echo "problem $user cannot read $file" && return 1; }
                    done
                    describe "$side" "$cert" "$key" "$ca"
                    if [ -n "$process" ] && [ -n "$ca" ] && is_newer_than_process "$ca" "$process"; then echo "$side.stale"; fi
                  )

                  # health.py says why there are several ways to the same facts.
                  inspect_health() (
                    cert=$1 key=$2
                    health=$(request "$cert" "$key" "$health_url/health" | one_line)
                    echo "health $health"
                    case $health in
                    '') return ;;
                    *'"true"'*) status=$(request "$cert" "$key" --data '{}' "$health_url/v3/maintenance/status" | one_line) ;;
                    *) status='' && echo "health.but-for-space $(request "$cert" "$key" "$health_url/health?exclude=NOSPACE" | one_line)" ;;
                    esac
                    case $status in
                    *'"member_id"'*)
                      echo "status $status"
                      echo "members $(request "$cert" "$key" --data '{}' "$health_url/v3/cluster/member/list" | one_line)"
                      ;;
                    *)
                      request "$cert" "$key" "$health_url/metrics" |
                        sed -En 's/^etcd_server_(id|version|is_leader|has_leader|proposals_(applied|committed)_total)[ {]/metric &/p'
                      ;;
                    esac
                  )

                  inspect_side() (
                    side=$1 cert=$2 key=$3 ca=$4 url=$5
                    if [ -n "$cert" ]; then inspect_files "$side" "$cert" "$key" "$ca" || return 0; fi
                    [ -n "$process" ] || return 0
                    [ -z "$cert" ] || echo "$side.served $(tls_client "$url" "$cert" "$key" </dev/null 2>/dev/null | certificates)"
                    case $(judge_port "$url" "$cert" "$key") in
                    accepted) echo "$side.handshake accepted" ;;
                    alert)
                      echo "$side.handshake refused"
                      cert=$staged/cert key=$staged/key # These may still get in, to ask for the status.
                      ;;
                    *) [ "$side" = client ] || return 0 ;;
                    esac
                    case $side in
                    client) inspect_health "$cert" "$key" ;;
                    peer) echo "peer.members {\"members\": $(request "$cert" "$key" "$url/members" | one_line)}" ;;
                    esac
                  )

                  # A peer port ends the connection in good order, with no alert, if the caller's address is not in its certificate.
                  probe_peer() (
                    name=$1 url=$2 cert=$3 key=$4
                    case $(judge_port "$url" "$cert" "$key") in
                    accepted) echo "$name@$url accepted" ;;
                    alert | closed) echo "$name@$url refused" ;;
                    esac
                  )

                  # Whether the staged certificate is new to the peer port, and worth showing to the peers yet.
                  can_try_staged() {
                    [ -n "$peer_cert" ] && [ -d "$staged" ] && ! same_content "$staged/cert" "$peer_cert" &&
                      { [ -z "$peer_ca" ] || ca_covers "$peer_ca" "$staged/cert"; }
                  }

                  # All at once, so that silent peers cost one timeout between them.
                  probe_peers() {
                    for peer in $peers; do probe_peer live "$peer" "$peer_cert" "$peer_key" & done
                    if can_try_staged; then
                      for peer in $peers; do probe_peer staged "$peer" "$staged/cert" "$staged/key" & done
                    fi
                    wait
                  }

                  list_steps() {
                    for path in "$work"/*; do
                      case ${path##*/} in *[!0-9a-f-]*) ;; *) echo "finished ${path##*/}" ;; esac
                    done
                    for step in "$work"/steps-*/*; do
                      its_epoch=${step%/*} its_marker=${step##*.}
                      if [ -d "$step" ] && [ ! -e "$work/$its_marker" ] && [ ! -e "$work/restored-${its_epoch##*-}" ]; then
                        echo "unfinished $its_marker"
                      fi
                    done
                  }

                  report() {
                    echo "process $process"
                    echo "digest $(live_digest "$process")"
                    [ "$source" = none ] || inspect_source
                    inspect_side client "$client_cert" "$client_key" "$client_ca" "$client_url"
                    inspect_side peer "$peer_cert" "$peer_key" "$peer_ca" "$peer_url"
                    probe_peers
                    list_steps
                  }

                  # The report never touches the disk, so a roll can still see a host whose disk is full.
                  inspect() {
                    process=$(current_process)
                    lines=$(report)
                    printf '%s\n' "$lines" | packed
                  }

                  # The operation `change`.

                  # Stored steps hold this digest, so its recipe cannot change.
                  # shellcheck disable=SC2086
                  live_digest() { { echo "$1" && cat $files 2>/dev/null; } </dev/null | short_digest; }

                  # systemd must not inherit the lock.
                  restart_unit() { systemctl restart --no-block "$unit" 9>&-; }

                  # A supervisor starts a member that is down by itself. The pid is looked up anew, as the voters have taken a while.
                  restart_member() {
                    if ! $supervised; then
                      restart_unit
                    elif [ -n "$process" ] && [ "$(current_process)" = "$process" ]; then
                      kill -TERM "${process%-*}"
                    fi
                  }

                  # The epoch's steps, the newest first.
                  list_begun_steps() (
                    found=
                    for step in "$steps"/*; do
                      if [ -d "$step" ]; then found="${step##*/} $found"; fi
                    done
                    echo "$found"
                  )

                  require_as_inspected() {
                    process=$(current_process)
                    [ "$(live_digest "$process")" = "$expect" ] ||
                      refuse "$CHANGED" "its files or its process changed since they were checked"
                  }

                  require_good_staged_files() {
                    [ -d "$staged" ] || refuse "$CHANGED" "its staged files are gone"
                    [ "$expect_staged" = none ] || [ "$(staged_digest "$staged")" = "$expect_staged" ] ||
                      refuse "$CHANGED" "its staged files changed since they were checked"
                    if ! is_whole_pem "$staged/cert" || ! is_whole_pem "$staged/ca" || ! key_fits "$staged/cert" "$staged/key"; then
                      refuse "$HOST_FAULT" "the files in $staged are damaged"
                    fi
                  }

                  # Copies a live file into the draft of a step, and beside it the content $2, if that is given and is different.
                  draft_file() {
                    [ -n "$1" ] || return 0
                    name=$(flat_name "$1")
                    [ ! -e "$draft/old/$name" ] || return 0 # Both ports may use one file.
                    cp "$1" "$draft/old/$name"
                    same_content "$1" "$draft/old/$name" || refuse "$HOST_FAULT" "cannot back up $1; is the disk full?"
                    if [ -n "$2" ] && ! same_content "$1" "$2"; then
                      cp "$2" "$draft/new/$name"
                      same_content "$2" "$draft/new/$name" || refuse "$HOST_FAULT" "cannot write to $home; is the disk full?"
                      prepare "$1" "$draft/new/$name"
                    fi
                  }

                  draft_side() {
                    cert=$1 key=$2 ca=$3 new_cert='' new_key='' new_ca=''
                    case $install in leaf | all) new_cert=$staged/cert new_key=$staged/key ;; esac
                    case $install in
                    ca | all) new_ca=$staged/ca ;;
                    bundle)
                      new_ca=$scratch/bundle
                      bundle_of "${ca:-/dev/null}" "$staged/ca" >"$new_ca" || refuse "$HOST_FAULT" "cannot write to $home; is the disk full?"
                      ;;
                    esac
                    draft_file "$cert" "$new_cert"
                    draft_file "$key" "$new_key"
                    draft_file "$ca" "$new_ca"
                  }

                  # Does all that needs disk space, and then every check. The step exists only once nothing speaks against it.
                  begin_step() {
                    require_as_inspected
                    if [ "$install" != none ]; then
                      require_good_staged_files
                      shared=$(shared_file)
                      [ -z "$shared" ] || refuse "$HOST_FAULT" "$shared"
                    fi
                    draft=$scratch/step
                    mkdir -p "$draft/old" "$draft/new" "$steps"
                    draft_side "$client_cert" "$client_key" "$client_ca"
                    draft_side "$peer_cert" "$peer_key" "$peer_ca"
                    echo "$process" >"$draft/process"
                    find "$draft" -exec sync {} +
                    step=$steps/$((1001 + $(list_begun_steps | wc -w))).$marker

                    if $restart; then require_healthy_voters; fi
                    require_in_time
                    require_as_inspected # Again, because Puppet may have run meanwhile.
                    changing=true
                    mv "$draft" "$step"
                    sync "$steps" "$work"
                  }

                  # Each live file must be as the step found it, or as the step leaves it.
                  resume_step() {
                    for file in $files; do
                      name=$(flat_name "$file")
                      if same_content "$file" "$step/new/$name"; then continue; fi
                      same_content "$file" "$step/old/$name" || refuse "$CHANGED" "$file changed since this step began"
                      if [ -f "$step/new/$name" ]; then prepare "$file" "$step/new/$name"; fi
                    done
                    if [ -n "$prepared" ]; then # Whichever process runs now has not seen all the new files.
                      current_process >"$scratch/process"
                      mv "$scratch/process" "$step/process"
                    fi
                  }

                  restart_once() {
                    process=$(current_process)
                    before=$(cat "$step/process")
                    if [ -n "$process" ] && [ "$process" != "$before" ]; then return; fi # An earlier delivery has done it.
                    installed=$(live_digest "")
                    sleep 0.1 # The process must be measurably younger than its files.
                    require_healthy_voters
                    [ "$(live_digest "")" = "$installed" ] || refuse "$CHANGED" "its files changed just before the restart"
                    changing=true
                    restart_member
                  }

                  change() {
                    [ ! -e "$work/$marker" ] || return 0
                    [ "$install" = none ] || [ ! -e "$work/restored-$epoch" ] || refuse "$CLOSED" "its files have been put back since"
                    step=
                    for begun in $(list_begun_steps); do
                      if [ "${begun#*.}" = "$marker" ]; then step=$steps/$begun; fi
                    done
                    if [ -n "$step" ]; then resume_step; else begin_step; fi
                    swap_in_prepared
                    if $restart; then restart_once; fi
                    touch "$work/$marker"
                  }

                  # The operations `restore` and `clean`.

                  # Release 406b47b did not note what it installed. That was a staged file, or the backup and the staged CA together.
                  installed_by_release() (
                    file=$1 backup=$2 from=$work/first-staged
                    [ -d "$from" ] || from=$staged
                    for part in cert key ca; do
                      if same_content "$file" "$from/$part"; then return; fi
                    done
                    [ -f "$from/ca" ] && [ -f "$file" ] && [ "$(bundle_of "$backup" "$from/ca" | sha256sum)" = "$(sha256sum <"$file")" ]
                  )

                  # Goes back through the epoch's installs for as long as the content is ours, and prints the backup that this leads to.
                  # It prints the live file itself if there is none, or if that backup is damaged.
                  backup_to_restore() (
                    file=$1 name=$(flat_name "$1") found=$1
                    for step in $(list_begun_steps); do
                      if same_content "$found" "$steps/$step/new/$name"; then found=$steps/$step/old/$name; fi
                    done
                    backup=$released_backups/$name
                    if [ -f "$backup" ] && installed_by_release "$found" "$backup" && is_whole_pem "$backup"; then found=$backup; fi
                    if [ "$found" = "$file" ] || is_whole_pem "$found"; then echo "$found"; else echo "$file"; fi
                  )

                  # Says how a file stands that gets no backup now. It says nothing of one that the epoch never replaced.
                  explain_left() (
                    file=$1 name=$(flat_name "$1") verdict=
                    if [ "$(backup_to_restore "$file")" != "$file" ]; then echo "needed $file" && return; fi
                    for step in $(list_begun_steps) released; do
                      backup=$steps/$step/old/$name replaced=$steps/$step/new/$name
                      if [ "$step" = released ]; then backup=$released_backups/$name replaced=$backup; fi
                      [ -f "$replaced" ] || continue
                      if ! is_whole_pem "$backup"; then
                        verdict=bad-backup
                      elif same_content "$file" "$backup"; then
                        echo "restored $file" && return
                      else
                        verdict=${verdict:-changed}
                      fi
                    done
                    [ -z "$verdict" ] || echo "$verdict $file"
                  )

                  restore_file() {
                    file=$1 backup=$2
                    if [ "$backup" = "$file" ]; then
                      explain_left "$file"
                    elif same_content "$file" "$backup"; then
                      echo "restored $file"
                    elif [ -e "$work/restored-$epoch" ]; then
                      echo "changed $file" # It was put back once, so it has been installed again since.
                    else
                      prepare "$file" "$backup"
                      echo "restored $file"
                    fi
                  }

                  # A certificate and its key go back only if they then fit. Adds the certificate that will be live to $leaves.
                  restore_pair() {
                    cert=$1 key=$2
                    [ -n "$cert" ] || return 0
                    old_cert=$(backup_to_restore "$cert")
                    old_key=$(backup_to_restore "$key")
                    key_fits "$old_cert" "$old_key" || old_cert=$cert old_key=$key
                    restore_file "$cert" "$old_cert"
                    restore_file "$key" "$old_key"
                    leaves="$leaves $old_cert"
                  }

                  # If somebody else's certificate stays, so does the CA file that it needs: without it, a restart would lock etcd out.
                  restore_ca() {
                    ca=$1
                    [ -n "$ca" ] || return 0
                    old_ca=$(backup_to_restore "$ca")
                    for leaf in $leaves; do
                      if [ "$old_ca" != "$ca" ] && ca_covers "$ca" "$leaf" && ! ca_covers "$old_ca" "$leaf"; then old_ca=$ca; fi
                    done
                    restore_file "$ca" "$old_ca"
                  }

                  # The installed files that etcd's settings have stopped naming. Whoever changed those may be using them otherwise.
                  list_moved() (
                    for installed in "$steps"/*/new/*; do
                      file=$(echo "${installed##*/}" | tr % /)
                      case " $files " in *" $file "*) ;; *) [ ! -f "$installed" ] || echo "moved $file" ;; esac
                    done
                  )

                  restore() {
                    list_moved
                    before=$(live_digest "")
                    leaves=
                    restore_pair "$client_cert" "$client_key"
                    [ "$peer_cert $peer_key" = "$client_cert $client_key" ] || restore_pair "$peer_cert" "$peer_key"
                    restore_ca "$client_ca"
                    [ "$peer_ca" = "$client_ca" ] || restore_ca "$peer_ca"
                    [ "$(live_digest "")" = "$before" ] || refuse "$CHANGED" "its files changed while their backups were read"
                    swap_in_prepared
                    touch "$work/restored-$epoch"
                  }

                  clean_up() {
                    touch "$work/closed" || : # On a full disk this works only after the deletion.
                    find "$work" -mindepth 1 -maxdepth 1 -type d -exec rm -rf {} +
                    for file in $files; do
                      if target=$(readlink -f "$file"); then rm -f "$target.fleetmend"; fi
                    done
                    touch "$work/closed"
                  }

                  # The operations `dependant` and `find`.

                  require_ca_file() { [ -f "$ca_file" ] || refuse "$HOST_FAULT" "the dependant's CA file $ca_file is missing"; }

                  # The reverse of `certificates`.
                  as_pem() (
                    for der in $(echo "$1" | tr , ' '); do
                      echo "-----BEGIN CERTIFICATE-----" && echo "$der" | fold -w 64 && echo "-----END CERTIFICATE-----"
                    done
                  )

                  # It only adds, so there is nothing to put back. The dependant must trust what etcd serves now, and what it will.
                  add_new_ca() {
                    require_ca_file
                    held=",$(certificates "$ca_file")"
                    cp "$ca_file" "$scratch/ca"
                    for der in $(echo "$add_ca" | tr , ' '); do
                      case $held in *",$der,"*) ;; *) { echo && as_pem "$der"; } >>"$scratch/ca" ;; esac
                    done
                    if [ "$served" != none ]; then
                      as_pem "$served" >"$scratch/served"
                      # An old CA that has expired is all the more reason to go on. OpenSSL 1.0 lacks that option.
                      ca_covers "$scratch/ca" "$scratch/served" || ca_covers "$scratch/ca" "$scratch/served" -no_check_time ||
                        refuse "$HOST_FAULT" "$ca_file lacks the CA of the certificate that etcd serves now; put that CA back in it"
                    fi
                    same_content "$ca_file" "$scratch/ca" || prepare "$ca_file" "$scratch/ca"
                    swap_in_prepared
                  }

                  restart_dependant() {
                    noted=$work/$marker # Holds the pid from before the restart.
                    if [ ! -s "$noted" ]; then
                      [ "$ca_file" = none ] || add_new_ca
                      pid=$(main_pid "$unit")
                      [ -s "$noted.begun" ] || echo "$pid" >"$noted.begun"
                      changing=true
                      before=$(cat "$noted.begun")
                      if [ "$pid" = "$before" ] || [ "$pid" = 0 ]; then restart_unit; fi
                      mv "$noted.begun" "$noted"
                      sleep 1
                    fi
                    pid=$(main_pid "$unit")
                    before=$(cat "$noted")
                    if [ "$pid" != "$before" ] && systemctl is-active --quiet "$unit"; then echo "running as process $pid"; fi
                  }


                  # ---- The command

                  trap on_exit EXIT
                  for tool in openssl curl flock; do
                    command -v "$tool" >/dev/null || refuse "$HOST_FAULT" "$tool is not installed"
                  done
                  require_in_time
                  mkdir -p "$home"
                  exec 9>>"$home/lock"
                  flock -w 20 9 || refuse "$BUSY" "another command is running"
                  locked=true
                  require_in_time
                  rm -rf "$scratch"
                  find "$home" -mindepth 1 -maxdepth 1 -type d -mtime +8 ! -name "$roll" -exec rm -rf {} +

                  work=$home/$roll
                  if [ -e "$work/closed" ] && [ "$operation" != clean ]; then
                    case $operation in locate | inspect) roll=none ;; *) refuse "$CLOSED" "this roll has ended" ;; esac
                  fi
                  [ "$roll" != none ] || work=$scratch/roll
                  staged=$work/staged fetched=$scratch/fetched steps=$work/steps-$epoch released_backups=$work/backup-$epoch
                  # An operation that needs these directories fails on its own without them. The others must work on a full disk.
                  mkdir -p "$scratch" "$work" || :
                  touch -c "$work" || :

                  case $operation in
                  locate) locate ;;
                  inspect) inspect ;;
                  change) change ;;
                  restore) restore ;;
                  restage) restage ;;
                  dependant) restart_dependant ;;
                  find) require_ca_file ;;
                  clean) clean_up ;;
                  esac
  EtcdSeatsDocument:
    Type: AWS::SSM::Document
    Condition: HasEtcd
    Properties:
      Name: !Sub ${AWS::StackName}-etcd-seats
      DocumentType: Command
      DocumentFormat: JSON
      UpdateMethod: NewVersion
      Content:
        schemaVersion: "2.2"
        description: Reads an etcd cluster's members, removes a dead one, or moves the leadership. It writes no file.
        parameters: # SSM pastes these into the script, so no pattern allows a character that a shell reads.
          Operation: {type: String, allowedValues: [locate, read, remove, hand-over]}
          Deadline: {type: String, allowedPattern: '^[0-9]{10}$'}
          Unit: {type: String, allowedPattern: '^[A-Za-z0-9_][A-Za-z0-9_.@-]*$'}
          Endpoint: {type: String, allowedPattern: '^[0-9.]+:[0-9]+$'}
          Supervised: {type: String, default: "false", allowedValues: ["true", "false"]}
          Files: {type: String, default: none none none none, allowedPattern: '^((none|/[A-Za-z0-9_.@+/-]+) ){3}(none|/[A-Za-z0-9_.@+/-]+)$'}
          Asked: {type: String, default: none, allowedPattern: '^(none|[0-9a-f.: ]+)$'}
          Rehearse: {type: String, default: "false", allowedValues: ["true", "false"]}
          Member: {type: String, default: "0", allowedPattern: '^[0-9a-f]{1,16}$'}
          # The lists of URLs. \x5b and \x5d are the square brackets of an IPv6 address.
          Urls: {type: String, default: none none none, allowedPattern: '^(none none none|http[A-Za-z0-9_.:/ \x5b\x5d-]+)$'}
          Target: {type: String, default: none, allowedPattern: '^(none|http[A-Za-z0-9_.:/ \x5b\x5d-]+)$'}
          Voters: {type: String, default: none, allowedPattern: '^(none|http[A-Za-z0-9_.:/ \x5b\x5d-]+)$'}
        mainSteps:
          - name: seats
            action: aws:runShellScript
            inputs:
              timeoutSeconds: 60
              runCommand:
                - |
                  # Generated from fleetmend/systems/etcd/seats.sh by `make documents`.
                  operation='{{Operation}}'
                  deadline='{{Deadline}}'
                  unit='{{Unit}}'
                  endpoint='{{Endpoint}}'
                  supervised='{{Supervised}}'
                  files='{{Files}}'
                  asked='{{Asked}}'
                  rehearse='{{Rehearse}}'
                  member='{{Member}}'
                  urls='{{Urls}}'
                  target='{{Target}}'
                  voters='{{Voters}}'
                  # shellcheck shell=sh
                  # Reads an etcd cluster's members from one of its hosts, removes a dead one, or moves the leadership.
                  #
                  # It writes no file and takes no lock. seat_report.py reads the lines that it prints.
                  set -euf
                  export LC_ALL=C

                  # The parameters, with the document's defaults. No path or URL has a space, so lists split safely.
                  : "${operation:?}" "${deadline:?}" "${unit:?}" "${endpoint:?}" "${supervised:=false}" "${urls:=none none none}"
                  : "${files:=none none none none}" "${asked:=none}" "${rehearse:=false}" "${member:=0}" "${target:=none}" "${voters:=none}"
                  address=${endpoint%:*} client_port=${endpoint#*:}
                  [ "$address" != 0.0.0.0 ] || address=${FLEETMEND_ADDRESS:-}
                  # shellcheck disable=SC2086
                  set -- $urls $files
                  client_url=$1 peer_url=$2 health_url=$3 client_cert=${4#none} client_key=${5#none} peer_cert=${6#none} peer_key=${7#none}
                  work=/nonexistent # No roll has left a note here for `choose_etcd`.
                  URL='https?://[][A-Za-z0-9_.:-]+'

                  # The document has these files' text in place of the lines that name them.
                  # etcd's process, and how to call it.

                  main_pid() (
                    property=$(systemctl show --property MainPID "$1") && echo "${property#MainPID=}"
                  )

                  # Prints PID-START, with the start in clock ticks since boot, because a pid alone comes round again. Empty if none runs.
                  process_with_pid() (
                    started=$(sed 's/.*) //' "/proc/${1:-0}/stat" 2>/dev/null | cut -d' ' -f20)
                    echo "${started:+$1-$started}"
                  )

                  # The etcd on the client port. The unit stands in while that starts or ends, and for one behind Docker's proxy.
                  current_process() (
                    pid=$(etcd_sockets | choose_etcd)
                    if [ -z "$pid" ] && ! $supervised && command -v systemctl >/dev/null; then pid=$(main_pid "$unit") || exit; fi
                    process_with_pid "$pid"
                  )

                  # By the time of the last change of the file, or of the link to it. Unlike the modification time, it cannot be set.
                  # Its arguments are the file, the process as PID-START and, if it must be newer by so much, a margin in seconds.
                  is_newer_than_process() (
                    born=$(awk -v now="$(date +%s.%N)" -v ticks="${2#*-}" -v hertz="$(getconf CLK_TCK)" -v margin="${3:-0}" \
                      '{ printf "%.2f", now - $1 + ticks / hertz + margin }' /proc/uptime)
                    [ -n "$(find -L "$1" -newerct "@$born" && find "$1" -newerct "@$born")" ]
                  )

                  # The server's certificate is not verified, because it may be the expired one that is being replaced.
                  request() (
                    cert=$1 key=$2
                    shift 2
                    if [ -n "$cert" ]; then set -- --cert "$cert" --key "$key" "$@"; fi
                    curl --disable --silent --globoff --http1.1 --insecure --noproxy '*' --max-time 2 "$@"
                  )

                  # Finding etcd by its client port, and describing its process. layout.py reads those lines.

                  # Prints the address and the inode of each socket that listens on the client port, as /proc/net has them.
                  client_sockets() {
                    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
                      awk -v port="$(printf %04X "$client_port")" '$4 == "0A" && split($2, at, ":") && at[2] == port { print at[1], $10 }'
                  }

                  # The same sockets, each with the pid of the etcd that holds it. Docker's proxy or a balancer may hold one too.
                  etcd_sockets() (
                    named_etcd=$(grep -ls '^etcd' /proc/[0-9]*/comm | cut -d/ -f3)
                    client_sockets | while read -r at inode; do
                      for pid in $named_etcd; do
                        if [ -n "$(find "/proc/$pid/fd" -lname "socket:?$inode?" 2>/dev/null)" ]; then echo "$at $pid"; fi
                      done
                    done
                  )

                  # Reads `etcd_sockets`, and prints the pid of this host's etcd: the one on the host's address, or else the only one.
                  # Where a roll has seen several, only the address counts, so that a neighbour is not taken for a member that is down.
                  choose_etcd() (
                    own=$(echo "$address" | awk -F. 'NF == 4 { printf "%02X%02X%02X%02X", $4, $3, $2, $1 }')
                    if [ -e "$work/shares-its-port" ]; then alone=0; else alone=1; fi
                    awk -v own="at $own" -v alone="$alone" '"at " $1 == own { chosen = $2 } NF && !seen[$2]++ { count++; only = $2 }
                      END { if (chosen) print chosen; else if (count == 1 && alone) print only }'
                  )

                  # Prints NAME=VALUE for the flags and variables that say where etcd listens and what it reads. Others may be secrets.
                  settings_of() (
                    wanted='^(config-file|(listen|advertise|initial-advertise)-[a-z-]+-urls|[a-z-]*(cert|key|ca)-file)(=|$)'
                    tr '\0' '\n' <"/proc/$1/environ" | awk -v wanted="$wanted" 'sub(/^ETCD_/, "") && (at = index($0, "=")) {
                      name = tolower(substr($0, 1, at)); gsub(/_/, "-", name); if (name ~ wanted) print name substr($0, at + 1) }'
                    tr '\0' '\n' <"/proc/$1/cmdline" | awk -v wanted="$wanted" 'name { print name "=" $0; name = ""; next }
                      sub(/^--?/, "") && $0 ~ wanted { if (index($0, "=")) print; else name = $0 }'
                  )

                  # Of the file as the process sees it, the entries with its URLs and TLS files. It is YAML, and so may be JSON.
                  print_config_file() (
                    pid=$1 path=$2 keys='(listen|advertise|initial-advertise)-[a-z-]+-urls|(client|peer)-transport-security'
                    case $path in /*) file=/proc/$pid/root$path ;; *) file=/proc/$pid/cwd/$path ;; esac
                    [ -f "$file" ] && [ -r "$file" ] || return 0
                    echo config-read
                    # The margin is for a file that was written just before the start, which is known only roughly.
                    if is_newer_than_process "$file" "$(process_with_pid "$pid")" 1; then echo config-changed; fi
                    # Without a byte-order mark, comments and the mark of a document's start.
                    text=$(LC_ALL=C awk 'NR == 1 { sub(/^\357\273\277/, "") } { sub(/\r$/, ""); sub(/^---/, "") } !/^[ \t]*#/' "$file")
                    if [ "$(printf %s "$text" | tr -d '[:space:]' | cut -c1)" = "{" ]; then
                      printf '%s\n' "$text" | tr '\t\n' '  ' |
                        grep -Eo "\"($keys)\" *: *(\"[^\"]*\"|[{][^}]*[}])" | sed 's/" *:/": /; s/^/config |/'
                    else
                      # An entry goes on until the next line that is indented as little as the file's first.
                      printf '%s\n' "$text" | awk -v wanted="^ *[\"']?($keys)[\"']? *:" '{ sub(/[ \t]#.*/, "") } !NF { next }
                        { match($0, /^ */); if (!entries++) margin = RLENGTH }
                        RLENGTH <= margin { keep = $0 ~ wanted }
                        keep { print "config |" $0 }'
                    fi
                  )

                  describe_units() (
                    pid=$1
                    command -v systemctl >/dev/null || return 0
                    # A service that has merely started etcd, such as cron or Docker, has another main process.
                    own_unit=$(sed -n 's|.*/\([^/]*\)\.service$|\1|p' "/proc/$pid/cgroup" | head -n 1)
                    if [ -n "$own_unit" ] && [ "$(main_pid "$own_unit" 2>/dev/null)" = "$pid" ]; then echo "own-unit $own_unit"; fi
                    main=$(main_pid "$unit" 2>/dev/null) || return 0
                    echo "unit.pid $main"
                    echo "unit.program $(readlink "/proc/$main/exe" | sed 's|.*/||; s/ (deleted)$//')"
                    while [ "${pid:-0}" -gt 1 ]; do
                      echo "lineage $pid"
                      pid=$(awk '$1 == "PPid:" { print $2 }' "/proc/$pid/status" 2>/dev/null)
                    done
                  )

                  # Fails if the process has ended meanwhile: its flags would then read as none, which means no TLS.
                  describe_process() (
                    pid=$1
                    settings=$(settings_of "$pid")
                    echo "pid $pid"
                    echo "user $(id -un "$(awk '$1 == "Uid:" { print $3 }' "/proc/$pid/status")" 2>/dev/null)"
                    echo "directory $(readlink "/proc/$pid/cwd")"
                    [ "/proc/$pid/root" -ef / ] || echo contained
                    printf '%s\n' "$settings" | sed 's/^/setting /'
                    config_file=$(printf '%s\n' "$settings" | sed -n 's/^config-file=//p' | tail -n 1)
                    [ -z "$config_file" ] || print_config_file "$pid" "$config_file"
                    $supervised || describe_units "$pid"
                    [ -n "$(tr -d '\0' <"/proc/$pid/cmdline")" ]
                  )


                  fail() {
                    echo "fleetmend: $1" >&2
                    exit 1
                  }

                  # Ends the command with nothing changed, because the cluster is not as it was read.
                  hold() {
                    echo "held $1"
                    exit 0
                  }

                  require_in_time() {
                    [ "$(date +%s)" -le "$deadline" ] || fail "the command arrived too late; is this host's clock right?"
                  }

                  as_client() { request "$client_cert" "$client_key" --connect-timeout 1 "$@"; }
                  as_peer() { request "$peer_cert" "$peer_key" --connect-timeout 1 "$@"; }

                  # ---- Reading

                  locate() (
                    set +f
                    sockets=$(etcd_sockets)
                    pid=$(echo "$sockets" | choose_etcd)
                    printf '%s\n' "address $address" "login $(id -un)" "sockets $(client_sockets | wc -l)"
                    echo "etcds $(echo "$sockets" | awk 'NF && !seen[$2]++' | wc -l)"
                    if [ -z "$pid" ]; then
                      echo "process $(current_process 2>/dev/null)"
                      return
                    fi
                    echo "process $pid"
                    supervised=true # Nothing is restarted, so the units are of no interest.
                    if found=$(describe_process "$pid" 2>/dev/null); then printf '%s\n' "$found"; fi
                  )

                  # The paths that etcd's flags give are paths in its container, if it has one.
                  find_files() {
                    if [ -r "${client_cert:-/}" ] && [ -r "${peer_cert:-/}" ]; then return; fi
                    root=/proc/$(set +f && etcd_sockets | choose_etcd)/root
                    [ -r "${client_cert:-/}" ] || client_cert=$root$client_cert client_key=$root$client_key
                    [ -r "${peer_cert:-/}" ] || peer_cert=$root$peer_cert peer_key=$root$peer_key
                  }

                  # On one line, a member's health, its id, whether it leads, and its active links. A full database costs no vote.
                  standing() (
                    health=$(as_client "$1/health?exclude=NOSPACE") || return 0
                    case $health in *'"health":"true"'* | *'"health": "true"'*) printf 'healthy ' ;; esac
                    as_client "$1/metrics" | awk -F'"' '/^etcd_server_id[{]/ { printf "id=%s ", $2 }
                      /^etcd_server_is_leader 1/ { printf "leads " }
                      /^etcd_server_has_leader 1/ { printf "led " }
                      /^etcd_network_active_peers[{]/ && !/ 0$/ { printf "link=%s ", $4 }'
                  )

                  # The peer port gives the list with no gateway and no user, and a learner's does too.
                  list_members() {
                    as_peer --include "$peer_url/members" | awk '{ sub(/\r$/, "") }
                      tolower($1) == "x-etcd-cluster-id:" { print "cluster " $2 } /^[[]/ { print "members {\"members\": " $0 "}" }'
                  }

                  # Prints what is at a peer URL: `closed`; or `open`, its address and, if an etcd answers, the id of its cluster.
                  knock() {
                    as_peer --include --write-out '\nconnected %{time_connect} %{remote_ip}\n' "$1/members" | awk '{ sub(/\r$/, "") }
                      tolower($1) == "x-etcd-cluster-id:" { cluster = $2 }
                      $1 == "connected" { open = $2 + 0 > 0 || cluster != ""; at = $3 == "" ? "-" : $3 }
                      END { print open ? "open " at " " cluster : "closed" }'
                  }

                  urls_in() { printf '%s\n' "$1" | sed -n "s/.*\"$2\":[[]\\(\\(\"[^\"]*\",*\\)*\\)[]].*/\\1/p" | grep -Eo "$URL"; }

                  resolve() (
                    name=${1#*://} && name=${name%:*}
                    case $name in \[*) ;; *[!0-9.]*)
                      echo "resolved $name $(timeout 2 getent ahostsv4 "$name" | awk '!seen[$1]++ { printf "%s ", $1 }')"
                      ;;
                    esac
                  )

                  # A member whose own host is not asked gives its standing at its client port, if this host can reach that.
                  probe_member() (
                    ask=false
                    for url in $(urls_in "$1" peerURLs); do
                      resolve "$url" &
                      found=$(knock "$url")
                      echo "port $url $found"
                      # shellcheck disable=SC2086
                      set -- "$1" $found
                      if [ $# = 4 ]; then case " $asked " in *" $3 "*) ;; *) ask=true ;; esac; fi
                    done
                    if $ask; then
                      for url in $(urls_in "$1" clientURLs); do echo "other $(standing "$url")" & done
                      echo "leader $(named_leader)"
                    fi
                    wait
                  )

                  # By its metrics, a follower does not name its leader.
                  named_leader() {
                    { as_client --fail --data '{}' "$health_url/v3/maintenance/status" || control endpoint status -w json; } 2>/dev/null |
                      sed -n 's/.*"leader":"*\([0-9]*\).*/\1/p'
                  }

                  # The health comes first: it goes through raft, so the list after it is up to date.
                  read_seats() {
                    own=$(standing "$health_url")
                    if [ -z "$own" ]; then
                      echo "process $(set +f && current_process 2>/dev/null)"
                      return
                    fi
                    list=$(list_members)
                    printf '%s\n' "own $own" "$list"
                    # All at once, so that silent members cost one timeout between them.
                    printf '%s\n' "$list" | tr '{' '\n' | {
                      while read -r entry; do
                        case $entry in *'"peerURLs"'*) probe_member "$entry" & ;; esac
                      done
                      wait
                    }
                    # Only a user who may change the members may list the users. The list itself is dropped.
                    if $rehearse; then administer auth/user/list '{}' user list; fi
                  }

                  # ---- Changing

                  control() {
                    ETCDCTL_API=3 ETCDCTL_ENDPOINTS=$client_url ETCDCTL_CERT=$client_cert ETCDCTL_KEY=$client_key \
                      ETCDCTL_INSECURE_SKIP_TLS_VERIFY=${client_cert:+true} timeout 6 etcdctl "$@"
                  }

                  # Makes one call through the gateway or, if that does not pass it on, with etcdctl. Prints `accepted`, or why not.
                  administer() (
                    path=$1 body=$2
                    shift 2
                    answer=$(as_client --max-time 6 --write-out ' (HTTP %{http_code})' --data "$body" "$health_url/v3/$path" | tr -d '\n')
                    case $answer in *'(HTTP 200)') echo accepted && return ;; esac
                    printf 'gateway %.300s\n' "$answer"
                    case $answer in
                    *'(HTTP 40'[013]')') ;;
                    *etcdserver:* | *'(HTTP 000)') return ;; # etcd itself has answered, or may yet.
                    esac
                    command -v etcdctl >/dev/null || return 0
                    if answer=$(control "$@" 2>&1 >/dev/null); then echo accepted && return; fi
                    printf 'etcdctl %.300s\n' "$(printf '%s\n' "$answer" | tail -n 1)"
                  )

                  # A command can be held up while a voter dies or freezes, and etcd's own check misses that for some seconds.
                  require_voters() {
                    silent=$(
                      for url in ${voters#none}; do { as_peer --fail "$url/version" >/dev/null || printf '%s ' "$url"; } & done
                      wait
                    )
                    [ -z "$silent" ] || hold "the voter at ${silent%% *} does not answer"
                    own=$(standing "$health_url")
                    case $own in healthy*) ;; *) hold "the member on this host is not healthy" ;; esac
                  }

                  remove() {
                    [ "$target" != none ] || fail "the member's peer URL is missing"
                    cluster=$(list_members | sed -n 's/^cluster //p')
                    [ -n "$cluster" ] || hold "the member on this host does not answer"
                    for url in $target; do
                      # shellcheck disable=SC2046
                      set -- $(knock "$url")
                      [ "$1" = closed ] || [ "${3:-$cluster}" != "$cluster" ] || hold "it answers at $url"
                    done
                    require_voters
                    case $own in *"=$member "*) hold "it is this host's member, or has an active link to that" ;; esac
                    require_in_time
                    administer cluster/member/remove "{\"ID\": \"$(printf %u "0x$member")\"}" member remove "$member"
                    list_members
                  }

                  hand_over() {
                    require_voters
                    case $own in *leads*) ;; *) echo accepted && return ;; esac
                    require_in_time
                    administer maintenance/transfer-leadership "{\"targetID\": \"$(printf %u "0x$member")\"}" move-leader "$member"
                  }

                  # ---- The command

                  command -v curl >/dev/null || fail "curl is not installed"
                  require_in_time
                  find_files
                  case $operation in
                  locate) locate ;;
                  read) read_seats ;;
                  remove) remove ;;
                  hand-over) hand_over ;;
                  esac

  # ---- salt-wake

  SaltWakeFunction:
    Type: AWS::Serverless::Function
    Condition: HasSalt
    Properties:
      FunctionName: !Sub ${AWS::StackName}-salt-wake
      Description: Wakes minions after a key rotation
      CodeUri: functions/salt_wake
      Role: !GetAtt SaltWakeRole.Arn
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Environment:
        Variables:
          FLEETMEND_SALT: "true"
  SaltWakeRole:
    Type: AWS::IAM::Role
    Condition: HasSalt
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref WorkflowPolicy, !Ref InstancesPolicy, !Ref AbsencePolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ssm:SendCommand
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${SaltDocument}
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${SaltMinionDocument}
              - Effect: Allow
                Action: ssm:SendCommand
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition: {StringEquals: {"ssm:resourceTag/fleetmend:salt": [master, minion]}}
              - Effect: Allow
                Action: [ssm:DescribeInstanceInformation, ssm:GetCommandInvocation]
                Resource: "*"
  SaltWakePermission:
    Type: AWS::Lambda::Permission
    Condition: HasSalt
    Properties:
      FunctionName: !Ref SaltWakeFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-salt-*
  SaltRotationRule:
    Type: AWS::Events::Rule
    Condition: HasSalt
    Properties:
      Name: !Sub ${AWS::StackName}-salt-rotation
      EventPattern:
        $or:
          - source: [fleetmend.salt]
            detail-type: [Salt Key Rotated, Salt Master Started]
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-salt-rotation"]}
      Targets:
        - {Id: salt-wake, Arn: !GetAtt SaltWakeFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  SaltTerminatedRule:
    Type: AWS::Events::Rule
    Condition: HasSalt
    Properties:
      Name: !Sub ${AWS::StackName}-salt-terminated
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [terminated]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-salt-terminated"]}
      Targets:
        - {Id: salt-wake, Arn: !GetAtt SaltWakeFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  SaltSweepRule:
    Type: AWS::Events::Rule
    Condition: HasSalt
    Properties:
      Name: !Sub ${AWS::StackName}-salt-sweep
      ScheduleExpression: !Ref WorkflowSchedule
      EventPattern:
        source: [fleetmend.probe]
        detail-type: [fleetmend Probe]
        detail: {rule: [!Sub "${AWS::StackName}-salt-sweep"]}
      Targets:
        - {Id: salt-wake, Arn: !GetAtt SaltWakeFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  SaltDocument:
    Type: AWS::SSM::Document
    Condition: HasSalt
    Properties:
      Name: !Sub ${AWS::StackName}-salt
      DocumentType: Command
      DocumentFormat: JSON
      UpdateMethod: NewVersion
      Content:
        schemaVersion: "2.2"
        description: Lists a Salt master's accepted keys, pings minions, or deletes keys.
        parameters:
          Deadline: {type: String, allowedPattern: '^[0-9]{10}$'}
          Operation: {type: String, allowedValues: [keys, ping, delete]}
          Directory: {type: String, allowedPattern: '^/[A-Za-z0-9_.@+/-]+$'}
          Marker: {type: String, allowedPattern: '^[0-9a-f]{16}$'}
          Page: {type: String, allowedPattern: '^(0|[1-9][0-9]{0,3})$'}
          Argument: {type: String, description: Compressed JSON in base64, allowedPattern: '^[A-Za-z0-9+/=-]+$'}
        mainSteps:
          - name: salt
            action: aws:runShellScript
            inputs:
              timeoutSeconds: 60
              runCommand:
                - |
                  # Generated from fleetmend/systems/salt/on_master.sh by `make documents`.
                  deadline='{{Deadline}}'
                  operation='{{Operation}}'
                  directory='{{Directory}}'
                  marker='{{Marker}}'
                  page='{{Page}}'
                  argument='{{Argument}}'
                  print_program() {
                  cat <<'END_OF_PROGRAM'
                  """Runs on a Salt master, in Salt's own Python, which may be 2.7. on_master.sh starts it; nothing imports it.

                  Its arguments are the operation, the master's config directory, the file for the result, and the operation's own
                  argument. That and the result are JSON, compressed and in base64.
                  """

                  import base64
                  import collections
                  import hashlib
                  import json
                  import os
                  import re
                  import socket
                  import sys
                  import time
                  import zlib

                  import salt.client
                  import salt.config
                  import salt.exceptions
                  import salt.key
                  import salt.utils
                  import salt.version

                  try:
                      from salt.utils.crypt import pem_finger
                  except ImportError:
                      from salt.utils import pem_finger

                  FOLDERS = [
                      ("accepted", "minions"),
                      ("pending", "minions_pre"),
                      ("rejected", "minions_rejected"),
                      ("denied", "minions_denied"),
                  ]
                  PUBLIC_KEY = re.compile(b"-----BEGIN [A-Z ]*PUBLIC KEY-----([A-Za-z0-9+/=\\s]{64,})-----END ")
                  UNUSABLE = "unusable"
                  ONLY_DENIED = "denied"
                  MOST_ADDRESSES = 20
                  OLDEST_SALT = (2017, 7)


                  class Keys:
                      """The master's keys. They are read one by one, since Salt's own list of fingerprints stops at a bad file."""

                      def __init__(self, opts):
                          self.fingerprints = {}  # Of the accepted keys that can be used, by name.
                          self.digests = {}  # The same, by a hash that does not depend on Salt's version or settings.
                          self.denied = {}  # The digest of each denied key, or UNUSABLE.
                          self.bad = []  # Each bad key's name, its state, and what is wrong with it.
                          self._opts = opts
                          self._manager = salt.key.Key(opts)
                          self._in_cache = "keys.cache_driver" in opts  # From Salt 3008 on, a key need not be a file.
                          listed = self._manager.list_keys()
                          for state, folder in FOLDERS:
                              for name in listed.get(folder, []):
                                  self._add(name, state, folder)

                      def accepted(self):
                          """The fingerprint of each accepted key, or UNUSABLE."""
                          unusable = {name: UNUSABLE for name, state, _ in self.bad if state == "accepted"}
                          return dict(list(self.fingerprints.items()) + list(unusable.items()))

                      def _add(self, name, state, folder):
                          if state == "denied":
                              self.denied[name] = UNUSABLE
                          try:
                              text, fingerprint = self._from_cache(name, state) if self._in_cache else self._from_file(name, folder)
                          except Exception as error:
                              self.bad.append([name, state, "it cannot be read (%s)" % type(error).__name__])
                              if self._in_cache and self.fingerprints.pop(name, None):  # Salt would fail every ping that names it.
                                  self.bad.append([name, "accepted", "Salt cannot read the %s key of that name" % state])
                              return
                          found = PUBLIC_KEY.search(text)
                          if not found:
                              self.bad.append([name, state, "it is not a public key" if text.strip() else "it is empty"])
                              return
                          digest = hashlib.sha256(b"".join(found.group(1).split())).hexdigest()[:8]
                          if state == "accepted":
                              self.fingerprints[name] = fingerprint.replace(":", "")[:8]
                              self.digests[name] = digest
                          elif state == "denied":
                              self.denied[name] = digest

                      def _from_cache(self, name, state):
                          if state == "denied":
                              text = self._manager.cache.fetch("denied_keys", name)[0].encode("utf-8")
                          else:
                              text = self._manager.cache.fetch("keys", name)["pub"].encode("utf-8")
                          return text, text and pem_finger(key=text, sum_type=self._opts["hash_type"])

                      def _from_file(self, name, folder):
                          path = os.path.join(getattr(self._manager, "pki_dir", self._opts["pki_dir"]), folder, name)
                          with open(path, "rb") as file:
                              return file.read(), pem_finger(path, sum_type=self._opts["hash_type"])


                  def is_listening(opts):
                      host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(opts["interface"], opts["interface"])
                      try:
                          socket.create_connection((host, int(opts["ret_port"])), 3).close()
                      except (OSError, socket.error):  # In Python 2, neither is the other.
                          return False
                      return True


                  def list_keys(opts, with_details):
                      """The first release asks for no details, and fails on them."""
                      rotating = os.path.exists(os.path.join(opts["cachedir"], ".dfn"))  # Salt's note to itself to rotate.
                      keys = Keys(opts)
                      listing = {
                          "keys": keys.fingerprints,
                          "rotating": rotating,
                          "running": is_listening(opts),
                          "version": salt.version.__version__,
                      }
                      if with_details:
                          listing["bad_keys"] = keys.bad
                          listing["digests"] = [keys.digests[name] for name in sorted(keys.fingerprints)]
                          # A denied key's file can outlast its acceptance.
                          listing["denied"] = {name: found for name, found in keys.denied.items() if found != keys.digests.get(name)}
                      return listing


                  def ping(opts, asked):
                      """The addresses of each minion that answers within the timeout."""
                      client = salt.client.LocalClient(mopts=opts)
                      # A real list: Salt's command line would split an id at a comma, or read it as a glob.
                      job = client.run_job(asked["ids"], ["test.ping", "grains.get"], [[], ["ipv4"]], "list", timeout=5, listen=True)
                      if not job:
                          die("the Salt master did not take the job")
                      silent, answers = set(asked["ids"]), {}
                      end = time.time() + asked["timeout"]
                      while silent and time.time() < end:
                          event = client.event.get_event(wait=0.2, tag="salt/job/%s/ret/" % job["jid"]) or {}
                          if event.get("id") in silent:
                              silent.remove(event["id"])
                              answers[event["id"]] = addresses_in(event.get("return"))
                      return answers


                  def addresses_in(answer):
                      """A minion can return anything."""
                      addresses = answer.get("grains.get") if isinstance(answer, dict) else None
                      return addresses[:MOST_ADDRESSES] if isinstance(addresses, list) else []


                  def delete(opts, asked):
                      """Deletes the keys that are still as asked, in one call and so with one rotation. Returns the rest.

                      Each name has its accepted key's fingerprint, or a list of that and its denied key's digest.
                      """
                      fingerprints = {name: given[0] if isinstance(given, list) else given for name, given in asked.items()}
                      digests = {name: given[1] for name, given in asked.items() if isinstance(given, list)}
                      keys = Keys(opts)
                      accepted = keys.accepted()
                      unchanged = [name for name, fingerprint in fingerprints.items() if accepted.get(name) == fingerprint]
                      denied = [name for name in unchanged if name in digests and keys.denied.get(name) == digests[name]]
                      if unchanged:
                          # In this order, because after a crash only an accepted key is found again.
                          both = collections.OrderedDict([("minions_denied", denied), ("minions", unchanged)])
                          salt.key.Key(opts).delete_key(match_dict=both)
                      left = Keys(opts)
                      remaining = {name: ONLY_DENIED for name in digests if name in left.denied}
                      remaining.update((name, fingerprint) for name, fingerprint in left.accepted().items() if name in asked)
                      return remaining


                  def write_result(path, result):
                      try:
                          with open(path, "wb") as file:
                              file.write(base64.b64encode(zlib.compress(json.dumps(result).encode())))
                      except (OSError, IOError) as error:  # In Python 2, neither is the other.
                          die("cannot write the result (%s); is the disk full?" % error.strerror)


                  def die(why):
                      sys.exit("fleetmend: " + " ".join(why.split()))


                  def main(operation, directory, result_file, packed_argument):
                      if tuple(salt.version.__version_info__[:2]) < OLDEST_SALT:
                          die("Salt %s is too old; 2017.7 is the oldest that works" % salt.version.__version__)
                      opts = salt.config.master_config(os.path.join(directory, "master"))
                      argument = json.loads(zlib.decompress(base64.b64decode(packed_argument)).decode("utf-8"))
                      try:
                          result = {"keys": list_keys, "ping": ping, "delete": delete}[operation](opts, argument)
                      except salt.exceptions.SaltException as error:
                          die("the Salt master is not answering: %s" % error)
                      write_result(result_file, result)


                  main(*sys.argv[1:])
                  END_OF_PROGRAM
                  }
                  # shellcheck shell=sh
                  # Lists a Salt master's accepted keys, pings minions, or deletes keys. SSM may deliver a command late, or twice.
                  #
                  # SSM cuts output at 24,000 characters. So the call for page 0 does the work and keeps the result under its marker,
                  # and every call prints the result's size and one page of it.
                  set -eu
                  # The document's parameters.
                  : "${deadline:?}" "${operation:?}" "${directory:?}" "${marker:?}" "${page:?}" "${argument:?}"
                  umask 077

                  page_size=23000
                  results=${FLEETMEND_HOME:-/var/lib/fleetmend}/salt
                  result=$results/$marker
                  draft=$result.$$
                  program=$draft.py

                  die() {
                    echo "fleetmend: $*" >&2
                    exit 1
                  }

                  forget_old_results() {
                    # Another call may remove a file while this one lists it.
                    find "$results" -type f -mmin +60 -exec rm -f {} + 2>/dev/null || true
                  }

                  # Salt's own Python is beside the command from 3006 on, and in its first line before that. In 3005's onedir, the
                  # command is a shell script that calls a frozen program, which also runs Python files.
                  find_python() {
                    salt=$(command -v salt) || die "salt is not installed"
                    salt=$(readlink -f "$salt")
                    python=${salt%/*}/bin/python3
                    [ -x "$python" ] || python=$(sed -n '1s/^#! *\(.*python.*\)/\1/p' "$salt")
                    [ -n "$python" ] || python=$(sed -n 's|^[^#/]*\(/[^ "]*/run/run\)[ "].*|\1 python|p' "$salt")
                    [ -n "$python" ] || die "$salt does not say which Python it runs in; Salt's packages and pip installs from 2017.7 on do"
                  }

                  # Before the work, so that no key is deleted where the outcome could not be reported.
                  check_for_room() {
                    { mkdir -p "$results" && echo >"$draft"; } || die "cannot write to $results; is the disk full?"
                    rm "$draft"
                  }

                  make_result() {
                    [ -r "$directory/master" ] || [ -d "$directory/master.d" ] || die "$directory holds no master's config"
                    find_python
                    trap 'rm -f "$draft" "$program"' EXIT
                    check_for_room
                    cd /
                    # print_program prints on_master.py. It goes into a file, since 3005's onedir reads none from a pipe.
                    print_program >"$program" || die "cannot write to $results; is the disk full?"
                    # $python is not quoted, because it may be `/usr/bin/env python3`.
                    $python "$program" "$operation" "$directory" "$draft" "$argument" </dev/null >&2
                    [ -s "$draft" ] || die "Salt's Python gave no result; is the disk full?"
                    # Only a whole result gets its name. A link replaces nothing, so all pages come from the first delivery to finish.
                    ln "$draft" "$result" 2>/dev/null || [ -s "$result" ] || die "cannot keep the result in $results"
                  }

                  print_page() {
                    wc -c <"$result"
                    dd if="$result" bs="$page_size" skip="$page" count=1 2>/dev/null || die "cannot print the result"
                  }

                  [ "$(date +%s)" -le "$deadline" ] || die "the command arrived too late; is this host's clock right?"
                  forget_old_results
                  if [ ! -s "$result" ]; then
                    [ "$page" = 0 ] || die "the result is gone"
                    make_result
                  fi
                  print_page
  SaltMinionDocument:
    Type: AWS::SSM::Document
    Condition: HasSalt
    Properties:
      Name: !Sub ${AWS::StackName}-salt-minion
      DocumentType: Command
      DocumentFormat: JSON
      UpdateMethod: NewVersion
      Content:
        schemaVersion: "2.2"
        description: Restarts a Salt minion, once for each run.
        parameters:
          Deadline: {type: String, allowedPattern: '^[0-9]{10}$'}
          Marker: {type: String, allowedPattern: '^[0-9A-Za-z-]+$'}
        mainSteps:
          - name: salt
            action: aws:runShellScript
            inputs:
              timeoutSeconds: 60
              runCommand:
                - |
                  # Generated from fleetmend/systems/salt/on_minion.sh by `make documents`.
                  deadline='{{Deadline}}'
                  marker='{{Marker}}'
                  # shellcheck shell=sh
                  # Restarts a Salt minion, once for each marker. SSM may deliver a command late, or twice.
                  set -eu
                  # The document's parameters.
                  : "${deadline:?}" "${marker:?}"

                  home=${FLEETMEND_HOME:-/var/lib/fleetmend}
                  last_marker=$home/minion
                  next_marker=$home/minion.next

                  die() {
                    echo "fleetmend: $*" >&2
                    exit 1
                  }

                  wait_for_other_deliveries() {
                    mkdir -p "$home" || die "cannot make $home; is the disk full?"
                    exec 9>>"$home/minion.lock"
                    flock -w 20 9 || die "an earlier restart has not finished"
                  }

                  wait_for_other_deliveries
                  [ "$(cat "$last_marker" 2>/dev/null)" != "$marker" ] || exit 0
                  [ "$(date +%s)" -le "$deadline" ] || die "the command arrived too late; is this host's clock right?"

                  # The marker is written first, so that a full disk stops the restart: the minion might not start again there.
                  # It counts only once the restart is under way, so a crash in between can repeat a restart but never lose one.
                  echo "$marker" >"$next_marker" || die "cannot write to $home; is the disk full?"
                  systemctl restart --no-block salt-minion
                  mv -f "$next_marker" "$last_marker"

  # ---- Keeping functions awake
  # Lambda takes the network from a function in a VPC that has been idle for weeks, and fails its next call.
  # These five have no sweep and no queue, so this rule calls them. They answer it without doing anything.

  KeepAwakeRule:
    Type: AWS::Events::Rule
    Condition: HasHostsInVpc
    Properties:
      Name: !Sub ${AWS::StackName}-keep-awake
      ScheduleExpression: rate(1 day)
      EventPattern:
        source: [fleetmend.probe]
        detail-type: [fleetmend Probe]
        detail: {rule: [!Sub "${AWS::StackName}-keep-awake"]}
      Targets:
        - {Id: host-drain, Arn: !GetAtt HostDrainFunction.Arn}
        - {Id: host-roll, Arn: !GetAtt HostRollFunction.Arn}
        - {Id: host-join, Arn: !GetAtt HostJoinFunction.Arn}
        - !If [HasNomad, {Id: nomad-drain, Arn: !GetAtt NomadDrainFunction.Arn}, !Ref AWS::NoValue]
        - !If [HasNomad, {Id: nomad-roll, Arn: !GetAtt NomadRollFunction.Arn}, !Ref AWS::NoValue]
  HostDrainAwakePermission:
    Type: AWS::Lambda::Permission
    Condition: HasHostsInVpc
    Properties:
      FunctionName: !Ref HostDrainFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt KeepAwakeRule.Arn
  HostRollAwakePermission:
    Type: AWS::Lambda::Permission
    Condition: HasHostsInVpc
    Properties:
      FunctionName: !Ref HostRollFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt KeepAwakeRule.Arn
  HostJoinAwakePermission:
    Type: AWS::Lambda::Permission
    Condition: HasHostsInVpc
    Properties:
      FunctionName: !Ref HostJoinFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt KeepAwakeRule.Arn
  NomadDrainAwakePermission:
    Type: AWS::Lambda::Permission
    Condition: HasNomadInVpc
    Properties:
      FunctionName: !Ref NomadDrainFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt KeepAwakeRule.Arn
  NomadRollAwakePermission:
    Type: AWS::Lambda::Permission
    Condition: HasNomadInVpc
    Properties:
      FunctionName: !Ref NomadRollFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt KeepAwakeRule.Arn

  # ---- Events from other accounts
  # They come to a bus of the stack's own, so that they fire no other rule of this account.

  EventBus:
    Type: AWS::Events::EventBus
    Condition: HasOtherAccounts
    Properties:
      Name: !Sub ${AWS::StackName}-accounts # Its rules' ARNs then start with rule/STACK-, as RulesMaySend expects.
  OtherAccountsMayUseTheBus:
    Type: AWS::Events::EventBusPolicy
    Condition: HasOtherAccounts
    Properties:
      EventBusName: !Ref EventBus
      StatementId: !Ref AWS::StackName
      Statement:
        Effect: Allow
        Principal: {AWS: !Ref OtherAccounts}
        Action: events:PutEvents
        Resource: !GetAtt EventBus.Arn
  OtherAccountsMayForward: # For an account that still forwards to the default bus.
    Type: AWS::Events::EventBusPolicy
    Condition: HasOtherAccounts
    Properties:
      StatementId: !Ref AWS::StackName
      Statement:
        Effect: Allow
        Principal: {AWS: !Ref OtherAccounts}
        Action: events:PutEvents
        Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
  BusTerminatedRule:
    Type: AWS::Events::Rule
    Condition: HasHostsElsewhere
    Properties:
      Name: !Sub ${AWS::StackName}-bus-terminated
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [terminated]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-bus-terminated"]}
      Targets:
        - !If
          - HasConsul
          - {Id: consul-hosts, Arn: !GetAtt ConsulHostsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-clients, Arn: !GetAtt NomadClientsQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasNomad
          - {Id: nomad-servers, Arn: !GetAtt NomadServersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasEtcd
          - {Id: etcd-members, Arn: !GetAtt EtcdMembersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
        - !If
          - HasVault
          - {Id: vault-peers, Arn: !GetAtt VaultPeersQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
          - !Ref AWS::NoValue
  BusLaunchedRule:
    Type: AWS::Events::Rule
    Condition: HasHostsElsewhere
    Properties:
      Name: !Sub ${AWS::StackName}-bus-launched
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [running]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-bus-launched"]}
      Targets:
        - {Id: ledger, Arn: !GetAtt LedgerQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
        - Id: !If [HasNomad, nomad-drain, host-drain]
          Arn: !If [HasNomad, !GetAtt NomadDrainFunction.Arn, !GetAtt HostDrainFunction.Arn]
          DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
  BusDrainPermission:
    Type: AWS::Lambda::Permission
    Condition: HasHostsElsewhere
    Properties:
      FunctionName: !If [HasNomad, !Ref NomadDrainFunction, !Ref HostDrainFunction]
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt BusLaunchedRule.Arn
  BusSaltRule:
    Type: AWS::Events::Rule
    Condition: HasMinionsElsewhere
    Properties:
      Name: !Sub ${AWS::StackName}-bus-salt
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [terminated]}
          - source: [fleetmend.probe]
            detail-type: [fleetmend Probe]
            detail: {rule: [!Sub "${AWS::StackName}-bus-salt"]}
      Targets:
        - {Id: salt-wake, Arn: !GetAtt SaltWakeFunction.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}
  BusSaltPermission:
    Type: AWS::Lambda::Permission
    Condition: HasMinionsElsewhere
    Properties:
      FunctionName: !Ref SaltWakeFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt BusSaltRule.Arn

  # ---- Notifications, alarms and the dashboard

  Topic:
    Type: AWS::SNS::Topic
    Properties:
      DisplayName: fleetmend
  EmailSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties: {TopicArn: !Ref Topic, Protocol: email, Endpoint: !Ref Email}
  FailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A fix failed in the last hour.
        Run `fleetmend history --since 2h --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#failuresalarm
      Namespace: fleetmend
      MetricName: Failures
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
  RefusalsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A fix was refused a change in the last hour, and may need your approval.
        Run `fleetmend status --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#refusalsalarm
      Namespace: fleetmend
      MetricName: Refusals
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
  LongWaitAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A fix has waited for the same thing for 15 minutes.
        Run `fleetmend status --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#longwaitalarm
      Namespace: fleetmend
      MetricName: WaitSeconds
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        An event could not be handled, and is in the dead-letter queue.
        Run `fleetmend doctor --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#deadlettersalarm
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
  ExecutionsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasWorkflows
    Properties:
      AlarmDescription: !Sub >-
        A workflow failed, and may have left its work unfinished.
        Run `fleetmend status --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#executionsalarm
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref Machine}]
      Statistic: Sum
      Period: 3600 # Work that fails again at each sweep then raises one alarm.
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
  # A new stack has not swept yet, so each of these alarms waits for its first data, or for the end of its warm-up.
  ConsulHostsSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasConsul
    Properties:
      AlarmDescription: !Sub >-
        consul-hosts has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: consul-hosts}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  ConsulZombiesSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasConsul
    Properties:
      AlarmDescription: !Sub >-
        consul-zombies has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: consul-zombies}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  NomadClientsSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNomad
    Properties:
      AlarmDescription: !Sub >-
        nomad-clients has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: nomad-clients}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  NomadServersSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNomad
    Properties:
      AlarmDescription: !Sub >-
        nomad-servers has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: nomad-servers}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  EtcdMembersSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasEtcd
    Properties:
      AlarmDescription: !Sub >-
        etcd-members has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: etcd-members}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  VaultPeersSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasVault
    Properties:
      AlarmDescription: !Sub >-
        vault-peers has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: vault-peers}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  EtcdRestartSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasEtcd
    Properties:
      AlarmDescription: !Sub >-
        etcd-restart has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: etcd-restart}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  SaltWakeSweepsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasSalt
    Properties:
      AlarmDescription: !Sub >-
        salt-wake has not swept for ${SweepAlarmSeconds} seconds.
        Run `fleetmend doctor --deep --stack ${AWS::StackName} --region ${AWS::Region}`.
        See docs/runbook.md#sweepsalarm
      Namespace: fleetmend
      MetricName: Sweeps
      Dimensions: [{Name: stack, Value: !Ref AWS::StackName}, {Name: fix, Value: salt-wake}]
      Statistic: Sum
      Period: !Ref SweepAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: !If [SweepAlarmIsDefault, 120, 1440]}
      AlarmActions: [!Ref Topic]
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Actions, refusals and failures", "region": "${AWS::Region}", "stat": "Sum",
            "metrics": [["fleetmend", "Actions", "stack", "${AWS::StackName}"], [".", "Refusals", ".", "."], [".", "Failures", ".", "."]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Sweeps", "region": "${AWS::Region}", "period": 3600,
            "metrics": [[{"expression": "SEARCH('{fleetmend,fix,stack} stack=\"${AWS::StackName}\"', 'Sum', 3600)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Longest wait, and dead letters", "region": "${AWS::Region}", "stat": "Maximum",
            "metrics": [["fleetmend", "WaitSeconds", "stack", "${AWS::StackName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLetters.QueueName}", {"yAxis": "right"}]]}},
          {"type": "log", "width": 24, "height": 12, "properties": {"title": "Passes that did or said something", "region": "${AWS::Region}",
            "query": "SOURCE '${Logs}' | filter result.totals.actions > 0 or level != 'INFO' | fields @timestamp, run, fix, result.cluster, result.status, result.totals.actions, result.message | sort @timestamp desc | limit 100"}}
        ]}

Outputs:
  Fixes:
    Description: What is deployed. `fleetmend --stack` reads this.
    Value: !Join
      - " "
      - - "fixes:"
        - !If [HasConsul, consul-hosts consul-zombies, ""]
        - !If [HasNomad, nomad-clients nomad-servers nomad-drain nomad-roll, ""]
        - !If [HasEtcd, etcd-members etcd-restart, ""]
        - !If [HasVault, vault-peers, ""]
        - !If [HasSalt, salt-wake, ""]
        - !If [HasHosts, host-drain host-roll host-join ledger, ""]
  Topic:
    Description: Notifications and alarms.
    Value: !Ref Topic
    Export: {Name: !Sub "${AWS::StackName}-Topic"}
  Table:
    Description: State and audit record.
    Value: !If [MakesTable, !Ref Table, !Ref ExistingTable]
    Export: {Name: !Sub "${AWS::StackName}-Table"}
  DeadLetters:
    Description: Events that failed for good.
    Value: !Ref DeadLetters
  Logs:
    Description: The log group of all functions.
    Value: !Ref Logs
    Export: {Name: !Sub "${AWS::StackName}-Logs"}
  BasePolicy:
    Description: What the function of a plugin needs for logs, state, notifications and the config.
    Value: !Ref BasePolicy
    Export: {Name: !Sub "${AWS::StackName}-BasePolicy"}
  Layer: # Its ARN changes with each upgrade, which CloudFormation would refuse while another stack imports it.
    Description: The layer, for the function of a plugin. Give it to that stack as a parameter.
    Value: !Ref Layer
  ConfigLayer: # Its ARN changes with the config.
    Condition: ConfigIsBundled
    Description: The layer with the config, for the function of a plugin. Give it to that stack as a parameter.
    Value: !Ref ConfigLayer
  StateMachine:
    Condition: HasWorkflows
    Description: The ARN of the state machine that carries the workflows on.
    Value: !Ref Machine
  EventBus:
    Condition: HasOtherAccounts
    Description: The name of the bus that other accounts forward their events to.
    Value: !Ref EventBus
  # The roles, for a key's policy, an EKS access entry or Vault's AWS login. The two drains share one, as do the rolls.
  ConsulHostsRoleArn: {Condition: HasConsul, Value: !GetAtt ConsulHostsRole.Arn}
  ConsulZombiesRoleArn: {Condition: HasConsul, Value: !GetAtt ConsulZombiesRole.Arn}
  NomadClientsRoleArn: {Condition: HasNomad, Value: !GetAtt NomadClientsRole.Arn}
  NomadServersRoleArn: {Condition: HasNomad, Value: !GetAtt NomadServersRole.Arn}
  EtcdMembersRoleArn: {Condition: HasEtcd, Value: !GetAtt EtcdMembersRole.Arn}
  VaultPeersRoleArn: {Condition: HasVault, Value: !GetAtt VaultPeersRole.Arn}
  LedgerRoleArn: {Condition: HasHosts, Value: !GetAtt LedgerRole.Arn}
  MachineRoleArn: {Condition: HasWorkflows, Value: !GetAtt MachineRole.Arn}
  NomadDrainRoleArn: {Condition: HasHosts, Value: !GetAtt NomadDrainRole.Arn}
  NomadRollRoleArn: {Condition: HasHosts, Value: !GetAtt NomadRollRole.Arn}
  HostJoinRoleArn: {Condition: HasHosts, Value: !GetAtt HostJoinRole.Arn}
  EtcdRestartRoleArn: {Condition: HasEtcd, Value: !GetAtt EtcdRestartRole.Arn}
  SaltWakeRoleArn: {Condition: HasSalt, Value: !GetAtt SaltWakeRole.Arn}
