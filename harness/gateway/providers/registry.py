"""The provider adapters for each `api.kind`."""

from harness.gateway.providers.anthropic import AnthropicAdapter
from harness.gateway.providers.base import ProviderAdapter
from harness.gateway.providers.converse import ConverseAdapter
from harness.gateway.providers.gemini import GeminiAdapter
from harness.gateway.providers.openai_chat import OpenAIChatAdapter
from harness.gateway.providers.openai_responses import OpenAIResponsesAdapter

PROVIDER_ADAPTERS: dict[str, tuple[ProviderAdapter, ...]] = {
    "anthropic": (AnthropicAdapter(),),
    "openai": (OpenAIChatAdapter(), OpenAIResponsesAdapter()),
    "converse": (ConverseAdapter(),),
    "gemini": (GeminiAdapter(),),
}
