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
    Description: Only the roles of this stack may assume the role. CloudFormation shortens longer names in role names.
  CreateRole:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]

Conditions:
  WithRole: !Equals [!Ref CreateRole, "true"]

Resources:
  ReadRole:
    Type: AWS::IAM::Role
    Condition: WithRole
    Properties:
      RoleName: fleetmend-read
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Ref HomeAccount}
            Action: sts:AssumeRole
            Condition:
              ArnLike:
                aws:PrincipalArn: !Sub arn:${AWS::Partition}:iam::${HomeAccount}:role/${HomeStack}-*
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
          Arn: !Sub arn:${AWS::Partition}:events:${HomeRegion}:${HomeAccount}:event-bus/default
          RoleArn: !GetAtt ForwardRole.Arn
  ForwardRole:
    Type: AWS::IAM::Role
    Properties:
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
                Resource: !Sub arn:${AWS::Partition}:events:${HomeRegion}:${HomeAccount}:event-bus/default
