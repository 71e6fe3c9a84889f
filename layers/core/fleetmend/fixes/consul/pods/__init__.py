"""Kubernetes as a witness, for agents and services that ran in pods."""
