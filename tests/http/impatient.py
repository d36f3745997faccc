"""The command line with the fake model, and no long waits for Qdrant or for a stalled client."""

from ragline.cli import main
from ragline.http import connections
from ragline.pipeline.store.server import client
from tests.kit import FakeModel

if __name__ == "__main__":
    FakeModel().install()
    client.PAUSES = (0.01,)
    connections.TIMEOUT_SECONDS = 1
    main()
