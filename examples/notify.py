"""Posts Rungway's warnings to a webhook, such as Slack's. Run it once, against the server that runs your flows:

python notify.py https://hooks.example.com/YOUR/HOOK
"""

import sys

from prefect.automations import Automation
from prefect.blocks.webhook import Webhook
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import EventTrigger

EVENTS = {"rungway.teardown_unconfirmed", "rungway.budget_level", "rungway.approval_needed"}

block = Webhook(url=sys.argv[1], headers={"Content-Type": "application/json"}).save("rungway-alerts", overwrite=True)
body = '{"text": {{ event.payload.message | tojson }}, "event": "{{ event.event }}"}'
Automation(
    name="rungway-alerts",
    trigger=EventTrigger(expect=EVENTS),
    actions=[CallWebhook(block_document_id=block, payload=body)],
).create()
