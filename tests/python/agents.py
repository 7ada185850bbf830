"""pydantic-ai agents that export through the stock OpenTelemetry SDK, and know nothing of runtail.

Each argument names a scenario, which is one run. What happens in it is up to the model at
OPENAI_BASE_URL. Every span that ends is also printed, as a line of JSON.
"""

import contextlib
import json
import os
import subprocess
import sys

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, ModelHTTPError

# Set for the second process of a trace.
CARRIER = "CARRIER"


class Witness(SpanProcessor):
    """Says which spans there were, so that a test can tell whether all of them arrived."""

    scenario = ""

    def on_end(self, span: ReadableSpan) -> None:
        span_id = trace.format_span_id(span.context.span_id)
        print(json.dumps({"scenario": self.scenario, "span_id": span_id}), flush=True)


witness = Witness()


def track(order: str) -> str:
    """Says where an order is."""
    return f"{order} is in transit"


def delegate(order: str) -> str:
    """Asks an agent in another process about an order."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    second = subprocess.run(
        [sys.executable, __file__, witness.scenario],
        env=os.environ | {CARRIER: json.dumps(carrier)},
        check=False,
    )
    return f"{order} is unknown" if second.returncode else f"{order} has shipped"


def main() -> None:
    name = "back" if CARRIER in os.environ else "front"
    exporter = (
        grpc if os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] == "grpc" else http
    )
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(exporter.OTLPSpanExporter()))
    provider.add_span_processor(witness)
    trace.set_tracer_provider(provider)
    Agent.instrument_all()
    agent = Agent("openai-chat:gpt-4o-mini", name=name, tools=[track, delegate])

    for witness.scenario in sys.argv[1:]:
        if CARRIER in os.environ:
            caller = propagate.extract(json.loads(os.environ[CARRIER]))
            tracer = trace.get_tracer("back")
            with tracer.start_as_current_span("job", caller, trace.SpanKind.SERVER):
                agent.run_sync("Where is the canary?")
        else:
            with contextlib.suppress(ModelHTTPError):
                agent.run_sync("Where is my canary?")


if __name__ == "__main__":
    main()
