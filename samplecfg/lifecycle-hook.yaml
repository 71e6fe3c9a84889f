AWSTemplateFormatVersion: "2010-09-09"
Description: Makes an Auto Scaling group wait for nomad-drain. Deploy one for each group of Nomad servers or clients.

Parameters:
  Group:
    Type: String

Resources:
  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Properties:
      AutoScalingGroupName: !Ref Group
      LifecycleHookName: fleetmend-drain # The fleetmend stack's NomadHookName.
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      # If fleetmend is silent for this long, the instance goes anyway. With heartbeats, it is held for 100 times this.
      HeartbeatTimeout: 300
      DefaultResult: CONTINUE
