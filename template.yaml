AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: fleetmend repairs what routine infrastructure events leave broken.

Parameters:
  Mode:
    Type: String
    Default: plan
    AllowedValues: [plan, apply]
    Description: In plan mode, events and sweeps only report.
  Config:
    Type: String
    Default: ""
    AllowedPattern: (ssm:/fleetmend/\S+|s3://[^/]+/fleetmend/\S+)?
    Description: The YAML config, as ssm:/fleetmend/NAME or s3://FilesBucket/fleetmend/NAME. One cluster needs none.
  FilesBucket:
    Type: String
    Default: ""
    Description: A bucket whose objects under fleetmend/ the functions may read.
  Schedule:
    Type: String
    Default: rate(5 minutes)
    Description: How often the clean-ups sweep.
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
  OtherAccounts:
    Type: CommaDelimitedList
    Default: ""
    Description: Ids of other accounts that may forward their events here.
  ReadRoleName:
    Type: String
    Default: fleetmend-read
    Description: The name of the role that the functions may assume in the accounts that Config lists.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets for the functions. Empty runs them outside any VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Their security groups; needed with SubnetIds.
  LogRetentionDays:
    Type: Number
    Default: 90
    AllowedValues: [7, 14, 30, 60, 90, 180, 365, 731]

Conditions:
  HasConsul: !Not [!Equals [!Ref ConsulAddress, ""]]
  HasNomad: !Not [!Equals [!Ref NomadAddress, ""]]
  HasHosts: !Or [!Condition HasConsul, !Condition HasNomad]
  ConsulInConfig: !Equals [!Ref ConsulAddress, config]
  NomadInConfig: !Equals [!Ref NomadAddress, config]
  HasEks: !And [!Condition HasConsul, !Not [!Equals [!Ref EksClusters, ""]]]
  HasBucket: !Not [!Equals [!Ref FilesBucket, ""]]
  HasOtherAccounts: !Not [!Equals [!Join ["", !Ref OtherAccounts], ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [x86_64]
    Handler: app.handler
    MemorySize: 1024
    Timeout: 180
    Layers: [!Ref Layer]
    LoggingConfig: {LogGroup: !Ref Logs}
    VpcConfig:
      SubnetIds: !If [InVpc, !Ref SubnetIds, []]
      SecurityGroupIds: !If [InVpc, !Ref SecurityGroupIds, []]
    Environment:
      Variables: # Tokens and keys are references here. A function can read only those that its role allows.
        FLEETMEND_MODE: !Ref Mode
        FLEETMEND_TABLE: !Ref Table
        FLEETMEND_CONFIG: !Ref Config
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

Resources:
  # ---- Shared by all fixes

  Layer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: x86_64}
    Properties:
      LayerName: !Ref AWS::StackName
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [x86_64]
      RetentionPolicy: Delete
  Table:
    Type: AWS::DynamoDB::Table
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
  OtherAccountsMayForward:
    Type: AWS::Events::EventBusPolicy
    Condition: HasOtherAccounts
    Properties:
      StatementId: !Ref AWS::StackName
      Statement:
        Effect: Allow
        Principal: {AWS: !Ref OtherAccounts}
        Action: events:PutEvents
        Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default

  # ---- Rights that several roles have

  BasePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Logs, state and the config
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:Query]
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/fleetmend/*
          - !If
            - HasBucket
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub arn:${AWS::Partition}:s3:::${FilesBucket}/fleetmend/*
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
    Condition: HasHosts
    Properties:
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
    Condition: HasHosts
    Properties:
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

  # ---- Triggers of the clean-ups

  GroupTerminatedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-group-terminated
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance Terminate Successful]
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
  TerminatedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-terminated
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail: {state: [terminated]}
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
  SweepRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-sweep
      ScheduleExpression: !Ref Schedule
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
  LaunchedRule:
    Type: AWS::Events::Rule
    Condition: HasHosts
    Properties:
      Name: !Sub ${AWS::StackName}-launched
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail: {state: [running]}
      Targets:
        - {Id: ledger, Arn: !GetAtt LedgerQueue.Arn, DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}}

  # ---- consul-hosts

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
            BatchSize: 100
            MaximumBatchingWindowInSeconds: 1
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
            BatchSize: 100
            MaximumBatchingWindowInSeconds: 1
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
            BatchSize: 100
            MaximumBatchingWindowInSeconds: 1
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
            BatchSize: 100
            MaximumBatchingWindowInSeconds: 1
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
            BatchSize: 100
            MaximumBatchingWindowInSeconds: 1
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
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !Ref BasePolicy
        - !Ref InstancesPolicy
        - !If [HasConsul, !Ref ConsulSecretsPolicy, !Ref AWS::NoValue]
        - !If [HasNomad, !Ref NomadSecretsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt LedgerQueue.Arn

Outputs:
  Table:
    Description: State and audit record. FLEETMEND_TABLE points the CLI at it.
    Value: !Ref Table
  DeadLetters:
    Description: Events that failed for good.
    Value: !Ref DeadLetters
  Logs:
    Description: The log group of all functions.
    Value: !Ref Logs
