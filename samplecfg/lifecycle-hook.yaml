AWSTemplateFormatVersion: "2010-09-09"
Description: Makes an Auto Scaling group wait for host-drain and host-join. Deploy one for each group of Consul, Nomad, etcd or Vault hosts.

Parameters:
  Group:
    Type: String
  FleetmendStack:
    Type: String
    Default: fleetmend
    Description: The name of the one fleetmend stack that answers these hooks.
  HoldLaunches:
    Type: String
    Default: "false" # So that an update of this stack holds no launch unasked: an older fleetmend would not answer.
    AllowedValues: ["true", "false"]
    Description: Whether a new host is held until it has joined its clusters. An instance refresh needs that.

Conditions:
  HoldsLaunches: !Equals [!Ref HoldLaunches, "true"]

Resources:
  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Properties:
      AutoScalingGroupName: !Ref Group
      LifecycleHookName: fleetmend-drain # The fleetmend stack's NomadHookName.
      NotificationMetadata: !Ref FleetmendStack # Any other stack in this account then leaves the hook alone.
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      # If fleetmend is silent for this long, the instance goes anyway. With heartbeats, it is held for 100 times this.
      HeartbeatTimeout: 300
      DefaultResult: CONTINUE
  LaunchHook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: HoldsLaunches
    Properties:
      AutoScalingGroupName: !Ref Group
      LifecycleHookName: fleetmend-join # The fleetmend stack's JoinHookName.
      NotificationMetadata: !Ref FleetmendStack
      LifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
      # If fleetmend is silent for this long, the instance goes into service. With heartbeats, it is held for 100 times this.
      HeartbeatTimeout: 600
      DefaultResult: CONTINUE # With ABANDON, an outage of fleetmend would terminate every new host, under no cap.
