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

from rungway.providers.clock import CloudClock
from rungway.providers.errors import AccountError, NoCapacityError, ProviderError
from rungway.providers.machine import steady
from rungway.providers.runpod import package
from rungway.providers.runpod.quota import quota_of
from rungway.providers.runpod.settings import RunPodSettings

DEFAULT_URL = "https://api.runpod.io"
USER_AGENT = "rungway"  # RunPod's proxy turns away some libraries' default
TRIES = 4
LONGEST_WAIT_S = 60
SOLD_OUT = ("no longer any instances", "does not have the resources", "no instances")
PROFILE_FILE = "~/.runpod/config.toml"
SCOPES = "Give the key Read and Write on Pods and Volumes, and Read on Catalog and Billing, in RunPod's console."
HOUR = timedelta(hours=1)
COMPLETE_AFTER = timedelta(days=2)
ID_FIELDS = {"pods": "podId", "network-volumes": "networkVolumeId"}

Json = dict[str, Any]
T = TypeVar("T")


class RefusedError(ProviderError):
    """The request certainly had no effect."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"RunPod answered {status}: {detail}" if status else f"RunPod cannot be reached: {detail}")
        self.status, self.detail = status, detail


class ScopeError(RefusedError, AccountError):
    """The key is good, but not for this call."""

    def __str__(self) -> str:
        return f"The RunPod key lacks a scope ({self.detail}). {SCOPES}"


class DeniedError(NoCapacityError):
    """The account may not rent this GPU or, if every GPU is denied, the key may not create pods."""


def base_url() -> str:
    """From the environment only: a configuration file from someone else must not be able to redirect the key."""
    return os.environ.get("RUNPOD_API_BASE_URL", DEFAULT_URL).rstrip("/")


class Client:
    def __init__(self, key: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self.fingerprint = _fingerprint(key)
        self.quota = quota_of(base_url(), self.fingerprint)
        self.clock = CloudClock(lambda: _either(lambda: self._request("GET", "/v2/pods", {"limit": 1}), self._ask_time))
        self._key, self._sleep = key, sleep
        self._http = httpx.Client(
            base_url=base_url(),
            headers={"Authorization": f"Bearer {key}", "User-Agent": USER_AGENT},
            timeout=httpx.Timeout(30, connect=10),
        )

    def is_key(self, text: str) -> bool:
        return _fingerprint(text.strip()) == self.fingerprint

    def seed_for(self, name: str) -> bytes:
        """The same for everyone who has the key, and of no use for working the key out."""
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
        return _either(lambda: self._list("/v2/pods", "pods"), lambda: package.pods(self._key))

    def pods_named(self, name: str) -> list[Json]:
        return [pod for pod in self.pods() if pod.get("name") == name]

    def pod(self, pod_id: str) -> Json | None:
        path = f"/v2/pods/{pod_id}"
        return _either(lambda: self._unless_missing("GET", path), lambda: package.pod(self._key, pod_id))

    def create_pod(self, body: Json) -> Json:
        """Not idempotent. After a plain ProviderError the pod may exist, so look its name up before anything else."""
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
            if error.status in (413, 422):  # another offer would be refused too; only free text tells a 400 apart
                raise AccountError(f"RunPod rejected the pod's settings: {error.detail}") from None
            raise NoCapacityError(str(error)) from None

    def delete_pod(self, pod_id: str) -> None:
        def terminate_and_look() -> None:
            package.ask_to_terminate(self._key, pod_id)
            if (left := package.pod(self._key, pod_id)) and left["status"] != "TERMINATED":
                raise ProviderError("the pod is still there")

        _either(lambda: self._unless_missing("DELETE", f"/v2/pods/{pod_id}"), terminate_and_look)

    def volumes(self) -> list[Json]:
        return self._list("/v2/network-volumes", "networkVolumes")

    def create_volume(self, name: str, size_gb: int, datacenter: str, tier: str) -> Json:
        """Without a tier, it would get the datacenter's default, which can cost twice as much."""
        body = {"name": name, "size": size_gb, "dataCenter": datacenter, "type": tier}
        return self._request("POST", "/v2/network-volumes", body=body)

    def delete_volume(self, volume_id: str) -> None:
        self._unless_missing("DELETE", f"/v2/network-volumes/{volume_id}")

    def closed_bill(self, kind: str, item: str, start: datetime, end: datetime, slack: timedelta) -> Decimal | None:
        """The total, once every hour from `start` to `end` has closed and has a record. Records arrive late.

        Our times enclose RunPod's by up to `slack`. An end that nobody saw may be hours late, so an hour with no
        record is taken as empty once `COMPLETE_AFTER` has passed.
        """
        first, last = (moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0) for moment in (start, end))
        hours_asked = {"startTime": f"{first:%Y-%m-%dT%H:%M:%SZ}", "endTime": f"{last + HOUR:%Y-%m-%dT%H:%M:%SZ}"}
        listed = self._list(
            f"/v2/billing/{kind}", "records", {ID_FIELDS[kind]: item, "bucketSize": "hour", **hours_asked}
        )
        records = [record for record in listed if record.get(ID_FIELDS[kind]) == item]
        hours = (first + number * HOUR for number in range((last - first) // HOUR + 1))
        needed = {hour for hour in hours if hour + HOUR > start + slack and hour < end - slack}
        missing = needed - {datetime.fromisoformat(record["startTime"]) for record in records}
        if not records or self.now() < last + (COMPLETE_AFTER if missing else HOUR):
            return None
        return sum((Decimal(str(record["totalAmount"])) for record in records), Decimal(0))

    def balance(self) -> Decimal | None:
        """The prepaid credit, as advice only. A key may lack both the billing scope and access to GraphQL."""
        no_answer = httpx.HTTPError, ValueError, LookupError, TypeError, ArithmeticError
        with suppress(*no_answer):
            told = self._http.get("/v2/billing/balance", timeout=10).json()
            return Decimal(str(told["balanceAmount"])) if told["billingMode"] == "PREPAID" else None
        with suppress(*no_answer):
            reply = self._http.post("/graphql", json={"query": "query { myself { clientBalance } }"}, timeout=10)
            return Decimal(str(reply.json()["data"]["myself"]["clientBalance"]))
        return None

    def _ask_time(self) -> Json:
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
        cursors: list[str] = []
        while True:
            page = self._request("GET", path, {**(query or {}), **({"cursor": cursors[-1]} if cursors else {})})
            if not isinstance(page.get(key), list):  # taken for an empty list, it would make a live pod look gone
                raise ProviderError(f"RunPod's answer for {path} has no {key}")
            items += page[key]
            pagination = page.get("pagination") or {}
            if not pagination.get("hasNextPage"):
                return items
            if pagination.get("nextCursor") in (None, *cursors):
                raise ProviderError(f"RunPod's pages for {path} do not advance")
            cursors.append(pagination["nextCursor"])

    def _unless_missing(self, method: str, path: str) -> Json | None:
        try:
            return self._request(method, path)
        except RefusedError as error:
            if error.status == 404:
                return None
            raise

    def _request(self, method: str, path: str, query: Json | None = None, body: Json | None = None) -> Json:
        for attempt in range(TRIES):
            wait, asked_at = 0.5 * 2**attempt, steady.now()
            try:
                response = self._http.request(method, path, params=query, json=body)
                self._note_time(response, asked_at)
                self.quota.learn(response.headers.get("RateLimit-Policy", ""))
                return _read(response)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure: ProviderError = RefusedError(0, str(error) or "timed out")
            except httpx.HTTPError as error:
                failure = ProviderError(f"RunPod did not answer ({type(error).__name__})")
            except AccountError:
                raise
            except ProviderError as error:
                if isinstance(error, RefusedError) and error.status != 429:
                    raise
                failure = error
                with suppress(ValueError, KeyError):
                    wait = min(max(int(response.headers["Retry-After"]), 0), LONGEST_WAIT_S)
            if attempt == TRIES - 1 or (method == "POST" and not isinstance(failure, RefusedError)):
                break
            self._sleep(wait)
        raise failure


def _either(by_rest: Callable[[], T], by_graphql: Callable[[], T]) -> T:
    """Both APIs are on one host and take one key, so GraphQL is not asked where either of those is at fault."""
    try:
        return by_rest()
    except ProviderError as error:
        if error.status == 0 if isinstance(error, RefusedError) else isinstance(error, AccountError):
            raise
        try:
            return by_graphql()
        except ProviderError as second:
            error.args = (f"{error}; through GraphQL, {second}",)
            raise error from None


def _fingerprint(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]


def _read(response: httpx.Response) -> Json:
    if response.status_code == 204:
        return {}
    try:
        content = response.json()
    except ValueError:
        content = None
    status = response.status_code
    if not isinstance(content, dict):  # a proxy's page, which says nothing about what RunPod did, even with a 404
        raise (
            RefusedError(status, "too many requests") if status == 429 else ProviderError(f"HTTP {status} from a proxy")
        )
    if response.is_success:
        return content
    detail = "; ".join(map(str, [content.get("detail") or content.get("title"), *(content.get("errors") or [])]))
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
    key = os.environ.get("RUNPOD_API_KEY") or (settings.key_block and load_secret(settings.key_block))
    key = (key or _saved_key(settings.profile) or "").strip()
    if not key:
        raise AccountError(
            "No RunPod key was found. Set RUNPOD_API_KEY, name a Prefect Secret block in compute.key_block, "
            f"or save it in {PROFILE_FILE} with `runpod config`."
        )
    if not (key.isascii() and key.isprintable()):  # the HTTP client's own error would quote it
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
    if isinstance(section := saved.get(profile), dict):
        key = package.saved_key(profile) or section.get("api_key")  # a byte order mark is too much for the package
    else:
        key = saved.get("apikey") if profile == "default" else None
    return key if isinstance(key, str) else None
