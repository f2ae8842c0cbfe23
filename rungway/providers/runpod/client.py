"""RunPod's REST v2 API, its key and its bills. Errors are sorted by what the caller should do next."""

import hashlib
import hmac
import os
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar

import httpx

from rungway.providers.clock import HOUR, CloudClock, start_of_hour
from rungway.providers.errors import AccountError, NoCapacityError, ProviderError
from rungway.providers.machine import steady
from rungway.providers.runpod import package
from rungway.providers.runpod.quota import quota_of
from rungway.providers.runpod.settings import RunPodSettings

DEFAULT_URL = "https://api.runpod.io"
USER_AGENT = "rungway"  # RunPod's proxy turns away some libraries' default.
UNREACHABLE = 0
"""The status of a request that never reached RunPod."""
TRIES = 4
LONGEST_WAIT_S = 60
SOLD_OUT = ("no longer any instances", "does not have the resources", "no instances")
PROFILE_FILE = "~/.runpod/config.toml"
SCOPES = "Give the key Read and Write on Pods and Volumes, and Read on Catalog and Billing, in RunPod's console."
COMPLETE_AFTER = timedelta(days=2)
ID_FIELDS = {"pods": "podId", "network-volumes": "networkVolumeId"}

Json = dict[str, Any]
T = TypeVar("T")


class RefusedError(ProviderError):
    """The request certainly had no effect."""

    def __init__(self, status: int, detail: str) -> None:
        if status == UNREACHABLE:
            super().__init__(f"RunPod cannot be reached: {detail}")
        else:
            super().__init__(f"RunPod answered {status}: {detail}")
        self.status = status
        self.detail = detail


class ScopeError(RefusedError, AccountError):
    """The key is good, but not for this call."""

    def __str__(self) -> str:
        return f"The RunPod key lacks a scope ({self.detail}). {SCOPES}"


class DeniedError(NoCapacityError):
    """The account may not rent this GPU or, if every GPU is denied, the key may not create pods."""


def base_url() -> str:
    """Only the environment can change it, since a configuration file from someone else must not redirect the key."""
    return os.environ.get("RUNPOD_API_BASE_URL", DEFAULT_URL).rstrip("/")


class Client:
    def __init__(self, key: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self.fingerprint = _fingerprint(key)
        self.quota = quota_of(base_url(), self.fingerprint)
        self.clock = CloudClock(self._ask_time)
        self._key = key
        self._sleep = sleep
        self._http = httpx.Client(
            base_url=base_url(),
            headers={"Authorization": f"Bearer {key}", "User-Agent": USER_AGENT},
            timeout=httpx.Timeout(30, connect=10),
        )

    def is_key(self, text: str) -> bool:
        return _fingerprint(text.strip()) == self.fingerprint

    def seed_for(self, name: str) -> bytes:
        """Gives bytes that are the same for everyone who has the key, and of no use for working the key out."""
        return hmac.digest(self._key.encode(), f"rungway ssh {name}".encode(), "sha256")

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.clock.time(), UTC)

    def gpus(self, min_cuda: str, count: int) -> list[Json]:
        """The stock is of machines with `count` GPUs free, and the price is for one GPU."""
        query = {"include": "AVAILABILITY", "product": "POD", "cloud": "SECURE"}
        return self._list("/v2/catalog/gpus", "gpus", {**query, "count": count, "minCudaVersion": min_cuda})

    def datacenters(self) -> list[Json]:
        return self._list("/v2/catalog/datacenters", "dataCenters")

    def pods(self) -> list[Json]:
        return _with_fallback(lambda: self._list("/v2/pods", "pods"), lambda: package.pods(self._key))

    def pods_named(self, name: str) -> list[Json]:
        return [pod for pod in self.pods() if pod.get("name") == name]

    def pod(self, pod_id: str) -> Json | None:
        path = f"/v2/pods/{pod_id}"
        return _with_fallback(lambda: self._unless_missing("GET", path), lambda: package.pod(self._key, pod_id))

    def create_pod(self, body: Json) -> Json:
        """A second call makes a second pod. After a plain ProviderError the pod may exist, so look for it by name."""
        try:
            return self._request("POST", "/v2/pods", body=body)
        except AccountError:
            raise
        except RefusedError as error:
            if error.status == 403:
                raise DeniedError(str(error)) from None
            if error.status == 402:
                raise AccountError(f"RunPod will not rent: {error.detail}") from None
            if error.status == 400 and any(text in error.detail.lower() for text in SOLD_OUT):
                raise NoCapacityError("sold out") from None
            # Another offer would be refused too. A 400 may also mean that, but only its free text would tell.
            if error.status in (413, 422):
                raise AccountError(f"RunPod rejected the pod's settings: {error.detail}") from None
            raise NoCapacityError(str(error)) from None

    def delete_pod(self, pod_id: str) -> None:
        def terminate_and_look() -> None:
            package.ask_to_terminate(self._key, pod_id)
            remaining = package.pod(self._key, pod_id)
            if remaining and remaining["status"] != "TERMINATED":
                raise ProviderError("the pod is still there")

        _with_fallback(lambda: self._unless_missing("DELETE", f"/v2/pods/{pod_id}"), terminate_and_look)

    def volumes(self) -> list[Json]:
        return self._list("/v2/network-volumes", "networkVolumes")

    def create_volume(self, name: str, size_gb: int, datacenter: str, tier: str) -> Json:
        """Without a tier, it would get the datacenter's default, which can cost twice as much."""
        body = {"name": name, "size": size_gb, "dataCenter": datacenter, "type": tier}
        return self._request("POST", "/v2/network-volumes", body=body)

    def delete_volume(self, volume_id: str) -> None:
        self._unless_missing("DELETE", f"/v2/network-volumes/{volume_id}")

    def closed_bill(self, kind: str, item_id: str, start: datetime, end: datetime, slack: timedelta) -> Decimal | None:
        """Gives the total once every hour from `start` to `end` has closed and has a record, and None until then.

        Records arrive late. Our times enclose RunPod's by up to `slack`. An end that nobody saw may be hours late, so
        an hour with no record is taken as empty once `COMPLETE_AFTER` has passed.
        """
        first_hour = start_of_hour(start)
        last_hour = start_of_hour(end)
        query = {
            ID_FIELDS[kind]: item_id,
            "bucketSize": "hour",
            "startTime": f"{first_hour:%Y-%m-%dT%H:%M:%SZ}",
            "endTime": f"{last_hour + HOUR:%Y-%m-%dT%H:%M:%SZ}",
        }
        listed = self._list(f"/v2/billing/{kind}", "records", query)
        records = [record for record in listed if record.get(ID_FIELDS[kind]) == item_id]

        hours = [first_hour + number * HOUR for number in range((last_hour - first_hour) // HOUR + 1)]
        surely_billed = {hour for hour in hours if hour + HOUR > start + slack and hour < end - slack}
        recorded = {datetime.fromisoformat(record["startTime"]) for record in records}
        closed_at = last_hour + (HOUR if surely_billed <= recorded else COMPLETE_AFTER)
        if not records or self.now() < closed_at:
            return None
        return sum((Decimal(str(record["totalAmount"])) for record in records), Decimal(0))

    def balance(self) -> Decimal | None:
        """Gives the prepaid credit, as advice only. A key may lack both the billing scope and access to GraphQL."""
        no_answer = httpx.HTTPError, ValueError, LookupError, TypeError, ArithmeticError
        with suppress(*no_answer):
            billing = self._http.get("/v2/billing/balance", timeout=10).json()
            return Decimal(str(billing["balanceAmount"])) if billing["billingMode"] == "PREPAID" else None
        with suppress(*no_answer):
            reply = self._http.post("/graphql", json={"query": "query { myself { clientBalance } }"}, timeout=10)
            return Decimal(str(reply.json()["data"]["myself"]["clientBalance"]))
        return None

    def _ask_time(self) -> None:
        """Any answer will do, since each has a Date header."""
        _with_fallback(lambda: self._request("GET", "/v2/pods", {"limit": 1}), self._ask_time_by_graphql)

    def _ask_time_by_graphql(self) -> Json:
        """The package's replies have no headers, and a pod cannot be booked as ended without the time."""
        asked_at = steady.now()
        try:
            self._note_time(self._http.post("/graphql", json={"query": "query { myself { id } }"}), asked_at)
        except httpx.HTTPError as error:
            raise ProviderError(f"RunPod did not answer ({type(error).__name__})") from None
        return {}

    def _note_time(self, response: httpx.Response, asked_at: float) -> None:
        with suppress(ValueError, KeyError):
            self.clock.observe(parsedate_to_datetime(response.headers["Date"]).timestamp(), asked_at)

    def _list(self, path: str, key: str, query: Json | None = None) -> list[Json]:
        items: list[Json] = []
        cursors_seen: list[str] = []
        query = dict(query or {})
        while True:
            page = self._request("GET", path, query)
            # If any other answer were taken for an empty list, a live pod would look gone.
            if not isinstance(page.get(key), list):
                raise ProviderError(f"RunPod's answer for {path} has no {key}")
            items += page[key]
            pagination = page.get("pagination") or {}
            if not pagination.get("hasNextPage"):
                return items
            cursor = pagination.get("nextCursor")
            if cursor is None or cursor in cursors_seen:
                raise ProviderError(f"RunPod's pages for {path} do not advance")
            cursors_seen.append(cursor)
            query["cursor"] = cursor

    def _unless_missing(self, method: str, path: str) -> Json | None:
        try:
            return self._request(method, path)
        except RefusedError as error:
            if error.status == 404:
                return None
            raise

    def _request(self, method: str, path: str, query: Json | None = None, body: Json | None = None) -> Json:
        for attempt in range(TRIES):
            wait_s = 0.5 * 2**attempt
            asked_at = steady.now()
            try:
                response = self._http.request(method, path, params=query, json=body)
                self._note_time(response, asked_at)
                self.quota.learn(response.headers.get("RateLimit-Policy", ""))
                return _content_of(response)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure: ProviderError = RefusedError(UNREACHABLE, str(error) or "timed out")
            except httpx.HTTPError as error:
                failure = ProviderError(f"RunPod did not answer ({type(error).__name__})")
            except AccountError:
                raise
            except ProviderError as error:
                if isinstance(error, RefusedError) and error.status != 429:
                    raise
                failure = error
                with suppress(ValueError, KeyError):
                    wait_s = min(max(int(response.headers["Retry-After"]), 0), LONGEST_WAIT_S)
            may_have_created = method == "POST" and not isinstance(failure, RefusedError)
            if may_have_created or attempt == TRIES - 1:
                break
            self._sleep(wait_s)
        raise failure


def _with_fallback(by_rest: Callable[[], T], by_graphql: Callable[[], T]) -> T:
    """Pods can be listed and ended through GraphQL, but renting, volumes and bills have no fallback.

    Nor has the inventory, since it needs the list of volumes.
    """
    try:
        return by_rest()
    except ProviderError as error:
        if _would_fail_by_graphql_too(error):
            raise
        try:
            return by_graphql()
        except ProviderError as graphql_error:
            error.args = (f"{error}; through GraphQL, {graphql_error}",)
            raise error from None


def _would_fail_by_graphql_too(error: ProviderError) -> bool:
    """Both APIs are on one host and take one key. A scope that the key lacks may still be open to it in GraphQL."""
    if isinstance(error, RefusedError):
        return error.status == UNREACHABLE
    return isinstance(error, AccountError)


def _fingerprint(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]


def _content_of(response: httpx.Response) -> Json:
    """Gives the answer's JSON, or raises the error that tells the caller what to do next."""
    if response.status_code == 204:
        return {}
    try:
        content = response.json()
    except ValueError:
        content = None
    status = response.status_code
    # Anything but a JSON object is a proxy's page, which says nothing about what RunPod did, even with a 404.
    if not isinstance(content, dict):
        if status == 429:
            raise RefusedError(status, "too many requests")
        raise ProviderError(f"HTTP {status} from a proxy")
    if response.is_success:
        return content
    reasons = [content.get("detail") or content.get("title"), *(content.get("errors") or [])]
    detail = "; ".join(str(reason) for reason in reasons)
    if status == 401:
        raise AccountError(
            f"RunPod does not accept the key ({detail}). It may have expired: by default, a new key lasts 30 days."
        )
    if status == 400 and detail.lower().startswith("unauthorized"):
        raise AccountError(
            f"RunPod refuses this account ({detail}), as it does one that has no funds yet. Add credit in its console."
        )
    if status == 403 and any(text in detail.lower() for text in ("does not grant", "scope")):
        raise ScopeError(status, detail)
    if 400 <= status < 500 and status != 408:
        raise RefusedError(status, detail)
    raise ProviderError(f"RunPod answered {status}: {detail}")


def find_key(settings: RunPodSettings, load_secret: Callable[[str], str]) -> str:
    """The key stays in this process: no record, log or pod ever holds it."""
    key = os.environ.get("RUNPOD_API_KEY")
    if not key and settings.key_block:
        key = load_secret(settings.key_block)
    if not key:
        key = _saved_key(settings.profile) or ""
    key = key.strip()
    if not key:
        raise AccountError(
            "No RunPod key was found. Set RUNPOD_API_KEY, name a Prefect Secret block in compute.key_block, "
            f"or save it in {PROFILE_FILE} with `runpod config`."
        )
    if not (key.isascii() and key.isprintable()):  # The HTTP client's own error would quote the key.
        raise AccountError("The RunPod key holds a line break or another stray character. Copy it again.")
    return key


def _saved_key(profile: str) -> str | None:
    """The `runpod` package keeps a table for each profile; runpodctl keeps one key at the top of the same file."""
    try:
        saved = tomllib.loads(Path(PROFILE_FILE).expanduser().read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise AccountError(f"{PROFILE_FILE} cannot be read as TOML.") from None
    section = saved.get(profile)
    if isinstance(section, dict):
        # The package cannot read a file that begins with a byte order mark.
        key = package.saved_key(profile) or section.get("api_key")
    else:
        key = saved.get("apikey") if profile == "default" else None
    return key if isinstance(key, str) else None
