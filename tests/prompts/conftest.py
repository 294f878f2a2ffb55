import shutil

import pytest

# Made for these tests, from the constructs that Qwen's templates use.
TEMPLATE = """
{%- if tools %}
    {{- '<|im_start|>system\\n' }}
    {% for tool in tools %}
{{ tool | tojson }}
        {% for key in tool.function if key != 'name' %}
{{ '<' ~ key ~ '>' ~ tool.function[key] | string }}
        {% endfor %}
    {% endfor %}
Call one between <tool_call> and </tool_call>.<|im_end|>
{% endif %}
{% for message in messages %}
    {% if message.role not in ('system', 'user', 'assistant', 'tool') %}
        {{- raise_exception('no such role') }}
    {% endif %}
<|im_start|>{{ message.role }}
    {% generation %}
    {% if message.content is string %}
{{ message.content.split('</think>')[-1] if message.role == 'assistant' else message.content }}
    {%- else %}
        {%- for part in message.content or [] %}{{ part.text | trim }}{% endfor %}
    {% endif %}
    {% for call in message.tool_calls %}
<tool_call>{{ call.function | tojson }}</tool_call>
    {% endfor %}
    {% endgeneration %}
{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}
"""


@pytest.fixture(scope="session")
def tool_folder(tmp_path_factory, smollm2_tokenizer_folder):
    """SmolLM2's tokenizer with Qwen's tool and thinking markers, and a template that uses them."""
    import tokenizers

    folder = tmp_path_factory.mktemp("tools")
    shutil.copyfile(smollm2_tokenizer_folder / "tokenizer_config.json", folder / "tokenizer_config.json")
    tokenizer = tokenizers.Tokenizer.from_file(str(smollm2_tokenizer_folder / "tokenizer.json"))
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
