"""A first chaos test for each framework. docs/reference/frameworks.md has the results."""

import os

# Set before any framework is imported, so that none sends traces or downloads a price list.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    MSWEA_SILENT_STARTUP="1",
)
