"""The object store that the hosts of a cluster share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from idkmesh.domain.errors import UsageError

try:
    from obstore import exceptions
    from obstore.store import from_url
except ImportError:
    raise UsageError(
        "`cluster.artifacts` needs more packages. Install idkmesh with its `cluster` extra."
    ) from None


class Bucket:
    """An S3 or file bucket. Credentials, region and endpoint come from the standard AWS_* variables."""

    def __init__(self, url: str) -> None:
        self._url = url
        with self._as_os_errors():
            self._store = from_url(url)

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        """Convert the object store's errors to `OSError`.

        Callers treat an `OSError` as a problem of the host, like a full disk: they retry the step and do not count it
        against the agent.
        """
        try:
            yield
        except exceptions.BaseError as error:
            cause = str(error).partition("\n")[0][:300]
            raise OSError(
                f"The artifact store {self._url} cannot be used ({cause}); check it and the AWS_* variables"
            ) from None

    def has(self, name: str) -> bool:
        with self._as_os_errors():
            try:
                return bool(self._store.head(name))
            except FileNotFoundError:
                return False

    def upload(self, name: str, content: Path | bytes) -> None:
        with self._as_os_errors():
            self._store.put(name, content)

    def download(self, name: str, into: IO[bytes]) -> bool:
        """Write the object's content to `into`. Returns False if there is no such object."""
        with self._as_os_errors():
            try:
                found = self._store.get(name)
            except FileNotFoundError:
                return False
            into.writelines(found.stream(min_chunk_size=1024**2))
        into.flush()
        return True

    def listing(self, prefix: str) -> Iterator[tuple[str, int, float]]:
        """Yield the name, size and modification time of each object under the prefix."""
        with self._as_os_errors():
            for page in self._store.list(prefix):
                yield from ((each["path"], each["size"], each["last_modified"].timestamp()) for each in page)

    def delete(self, name: str) -> None:
        with self._as_os_errors():
            self._store.delete(name)
