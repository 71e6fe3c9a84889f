AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Lets a fleetmend stack in another account see this account's instances and hear of their launches and deaths.
  Deploy it in each region that has hosts, with CreateRole=true in one of them.

Parameters:
  HomeAccount:
    Type: String
    AllowedPattern: '\d{12}'
  HomeRegion:
    Type: String
  HomeStack:
    Type: String
    Default: fleetmend
    MaxLength: 20
    Description: >-
      Only the roles of this stack may assume the role. CloudFormation shortens longer names in role names, so for a
      longer name give its start, up to a hyphen, and set HomeBus.
  HomeRolePath:
    Type: String
    Default: /
    AllowedPattern: '(/[\w.,+@=-]+)*/'
    Description: That stack's RolePath.
  HomeBus:
    Type: String
    Default: own
    AllowedPattern: 'own|default|[A-Za-z][A-Za-z0-9-]*-accounts'
    ConstraintDescription: must be own, default, or the home stack's output EventBus
    Description: >-
      Where the events go: to that stack's own bus, or to its account's default bus, where they also fire that
      account's other rules. Choose default only if that stack has no output EventBus. If HomeStack is not its whole
      name, give the value of that output, or the events go nowhere.
  CreateRole:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  PermissionsBoundary:
    Type: String
    Default: ""
    AllowedPattern: '(arn:[a-z-]+:iam::(\d{12}|aws):policy/\S+)?'
    Description: The ARN of a policy to set as the permissions boundary of both roles.
  RolePath:
    Type: String
    Default: /
    AllowedPattern: '(/[\w.,+@=-]+)*/'
    Description: The IAM path of both roles. With /platform/, give the home stack ReadRoleName=platform/fleetmend-read.

Conditions:
  WithRole: !Equals [!Ref CreateRole, "true"]
  ToOwnBus: !Equals [!Ref HomeBus, own]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasRolePath: !Not [!Equals [!Ref RolePath, /]]

Resources:
  ReadRole:
    Type: AWS::IAM::Role
    Condition: WithRole
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      RoleName: fleetmend-read
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Ref HomeAccount}
            Action: sts:AssumeRole
            Condition:
              ArnLike:
                aws:PrincipalArn: !Sub arn:${AWS::Partition}:iam::${HomeAccount}:role${HomeRolePath}${HomeStack}-*
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeSubnets, ec2:DescribeNetworkInterfaces]
                Resource: "*"
  Forward:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail: {state: [running, terminated]}
      Targets:
        - Id: fleetmend
          Arn: !If
            - ToOwnBus
            - !Sub arn:${AWS::Partition}:events:${HomeRegion}:${HomeAccount}:event-bus/${HomeStack}-accounts
            - !Sub arn:${AWS::Partition}:events:${HomeRegion}:${HomeAccount}:event-bus/${HomeBus}
          RoleArn: !GetAtt ForwardRole.Arn
  ForwardRole:
    Type: AWS::IAM::Role
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: events.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: forward
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: events:PutEvents
                Resource: !If
                  - ToOwnBus
                  - !Sub arn:${AWS::Partition}:events:${HomeRegion}:${HomeAccount}:event-bus/${HomeStack}-accounts
                  - !Sub arn:${AWS::Partition}:events:${HomeRegion}:${HomeAccount}:event-bus/${HomeBus}
