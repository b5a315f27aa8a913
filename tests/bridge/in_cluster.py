"""`python in_cluster.py FOLDER ARGUMENTS…` is `rackwise`, with its service account in FOLDER."""

import sys

from kubernetes_asyncio.config import incluster_config

from rackwise_server.cli import main

folder = sys.argv.pop(1)
incluster_config.SERVICE_TOKEN_FILENAME = f"{folder}/token"
incluster_config.SERVICE_CERT_FILENAME = f"{folder}/ca.crt"
main()
