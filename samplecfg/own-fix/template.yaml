AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: stale-dns, on the layer, table and topic of a fleetmend stack. See docs/extending.md.
Metadata:
  cfn-lint: {config: {ignore_checks: [W6001]}} # The output Table hands an import on.

Parameters:
  FleetmendStack:
    Type: String
    Default: fleetmend
  Layer:
    Type: String
    Description: That stack's output `Layer`. Deploy again with the new one after each upgrade.
  Config:
    Type: String
    Description: That stack's `Config`, with a section `stale-dns` under `plugins`.
  ConfigLayer:
    Type: String
    Default: ""
    Description: If Config is `bundled`, that stack's output `ConfigLayer`. Deploy again after each change of the config.
  Zone:
    Type: String
    Description: The id of the hosted zone that the function may change, as in the config.
  Mode:
    Type: String
    Default: plan
    AllowedValues: [plan, apply]
  PermissionsBoundary:
    Type: String
    Default: ""
    AllowedPattern: '(arn:[a-z-]+:iam::(\d{12}|aws):policy/\S+)?'
    Description: The ARN of a policy to set as the permissions boundary of the role.
  RolePath:
    Type: String
    Default: /
    AllowedPattern: '(/[\w.,+@=-]+)*/'
    Description: The IAM path of the role.

Rules:
  ABundledConfigNeedsItsLayer:
    RuleCondition: !Equals [!Ref Config, bundled]
    Assertions:
      - Assert: !Not [!Equals [!Ref ConfigLayer, ""]]
        AssertDescription: Config=bundled needs ConfigLayer, which is an output of the fleetmend stack.

Conditions:
  ConfigIsBundled: !Equals [!Ref Config, bundled]
  HasConfigLayer: !Not [!Equals [!Ref ConfigLayer, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasRolePath: !Not [!Equals [!Ref RolePath, /]]

Resources:
  StaleDnsFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-stale-dns # `fleetmend --stack` expects this name.
      CodeUri: .
      Handler: app.handler
      Runtime: python3.13
      MemorySize: 1024
      Timeout: 180
      Layers: !If [HasConfigLayer, [!Ref Layer, !Ref ConfigLayer], [!Ref Layer]] # `sam build` fails on AWS::NoValue here.
      Role: !GetAtt StaleDnsRole.Arn
      LoggingConfig:
        LogGroup: {Fn::ImportValue: !Sub "${FleetmendStack}-Logs"}
      Environment:
        Variables:
          FLEETMEND_MODE: !Ref Mode
          FLEETMEND_CONFIG: !If [ConfigIsBundled, /opt/fleetmend.yaml, !Ref Config]
          FLEETMEND_STACK: !Ref AWS::StackName
          FLEETMEND_TABLE: {Fn::ImportValue: !Sub "${FleetmendStack}-Table"}
          FLEETMEND_TOPIC: {Fn::ImportValue: !Sub "${FleetmendStack}-Topic"}
      Events:
        Sweep:
          Type: Schedule
          Properties: {Schedule: rate(15 minutes)}
        Terminated:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail: {state: [terminated]}
  StaleDnsRole:
    Type: AWS::IAM::Role
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - {Fn::ImportValue: !Sub "${FleetmendStack}-BasePolicy"}
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeSubnets, ec2:DescribeNetworkInterfaces]
                Resource: "*"
              - Effect: Allow
                Action: [route53:ListResourceRecordSets, route53:ChangeResourceRecordSets]
                Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${Zone}

Outputs: # `fleetmend --stack` reads both.
  Fixes:
    Value: "fixes: stale-dns"
  Table:
    Value: {Fn::ImportValue: !Sub "${FleetmendStack}-Table"}
