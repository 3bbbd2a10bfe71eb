# What llmbus knows of each model. docs/models.md explains the fields.
#
# Every row that matches a model adds its facts, a later row over an earlier one. A row has
# one source, so a model's capabilities, price and retirement stand in different rows.
# What no source gives, or what current sources disagree on, is left out.

sources:
  llmbus: {name: "llmbus's own choice, or a rule from docs/providers.md", date: 2027-01-02}
  openai-go: {name: github.com/openai/openai-go/v3 3.111.0, date: 2026-12-01}
  anthropic-go: {name: github.com/anthropics/anthropic-sdk-go/v2 2.27.0, date: 2026-12-22}
  anthropic-go-2.15: {name: github.com/anthropics/anthropic-sdk-go/v2 2.15.0, date: 2026-11-24}
  anthropic-go-1.50: {name: github.com/anthropics/anthropic-sdk-go 1.50.0, date: 2026-06-09}
  ai-openai: {name: "@ai-sdk/openai 4.0.145", date: 2026-12-27}
  ai-anthropic: {name: "@ai-sdk/anthropic 4.0.129", date: 2026-12-27}
  ai-google: {name: "@ai-sdk/google 4.0.137", date: 2026-12-09}
  ai-deepseek: {name: "@ai-sdk/deepseek 3.0.94", date: 2026-12-03}
  ai-mistral: {name: "@ai-sdk/mistral 4.0.93", date: 2026-12-01}
  pi: {name: "@earendil-works/pi-ai 1.11.0", date: 2026-12-21}
  pi-catalog: {name: "@oh-my-pi/pi-catalog 19.9.1", date: 2026-12-30}
  genai-prices: {name: "@pydantic/genai-prices 0.1.13", date: 2026-10-15}
  catwalk: {name: charm.land/catwalk 0.52.86, date: 2026-10-28}
  prefill-report: {name: github.com/anthropics/claude-code/issues/52433, date: 2026-04-23}
  tool-choice-report: {name: github.com/deepseek-ai/DeepSeek-V3/issues/1376, date: 2026-05-30}
  stop-report: {name: github.com/BerriAI/litellm/pull/15244, date: 2025-10-06}
  anthropic-docs: {name: "Anthropic's guide to extended thinking, on what it cannot be used with", date: 2027-01-02}
  qwen-reports: {name: 'public reports of the template''s error "System message must be at the beginning"', date: 2027-01-02}

defaults:
  openai: gpt-6-luna
  anthropic: claude-sonnet-5-6
  gemini: gemini-3.8-flash
  deepseek: deepseek-flash
  openrouter: openrouter/auto

rows:
  # Families. These say only how a request is spelt, since they also match models that are yet to come.
  - {source: llmbus, for: ["gpt-[3-9]*", "o[1-9]*", "ft:gpt-[3-9]*", "ft:o[1-9]*"], developerRole: yes}
  - {source: llmbus, for: ["gpt-[3-9]*", "o[1-9]*", "ft:gpt-[3-9]*", "ft:o[1-9]*", "chatgpt-*"], dialects: [openai-chat, openai-responses]}
  - {source: llmbus, for: ["gpt-[5-9]*", "o[1-9]*"], completionTokens: yes}
  - {source: llmbus, for: ["gpt-[34]*", "ft:gpt-[34]*", "chatgpt-*"], thinking: []}
  - {source: llmbus, for: ["claude-*"], dialects: [anthropic], defaultOutput: 32000}
  - {source: llmbus, for: ["claude-3*"], thinking: [off, budget]}
  - {source: llmbus, for: ["claude-3*", claude-haiku-4-5, claude-sonnet-4-5, claude-opus-4-5, claude-opus-4-1, claude-opus-4-0, claude-opus-4, claude-sonnet-4-0, claude-sonnet-4], defaultOutput: 8192}
  - {source: llmbus, for: ["gemini-*"], dialects: [gemini], needsSignature: yes}
  - {source: llmbus, for: ["gemini-[12]-*"], needsSignature: no, thinking: [off, budget], maxBudget: 24576}
  - {source: llmbus, for: ["*mi[sx]tral*", "*magistral*", "*ministral*", "*codestral*", "*devstral*", "*pixtral*"], dialects: [], shortCallIDs: yes, userAfterTool: no}
  - {source: qwen-reports, for: [qwen3.5, "qwen3.5-*", "qwen3.5:*"], lateSystem: no}
  - {source: llmbus, for: [openrouter/auto]} # another model each time, so nothing is known

  # OpenAI: capabilities
  - source: ai-openai
    for: &openai [gpt-6.3-astra, gpt-6.2-astra, gpt-6-astra, gpt-6.2-sol, gpt-6.1-sol, gpt-6-sol, gpt-6.1-terra, gpt-6-luna,
      gpt-5.6, gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna, gpt-5.5, gpt-5.4, gpt-5.4-pro, gpt-5.4-mini, gpt-5.4-nano, gpt-5.2, gpt-5.2-pro,
      gpt-5.1, gpt-5, gpt-5-pro, gpt-5-mini, gpt-5-nano, gpt-4.1, gpt-4.1-mini, gpt-4.1-nano, gpt-4o, gpt-4o-mini, o1, o3, o4-mini]
    images: yes
    documents: yes
    refusedKeywords: [propertyNames, allOf]
  - {source: openai-go, for: *openai, maxTemperature: 2, maxStops: 4}
  - {source: openai-go, for: [o3, o4-mini], stop: no}
  - {source: stop-report, for: [gpt-5, gpt-5-mini, gpt-5-nano], stop: no}
  - {source: ai-openai, for: [gpt-6.3-astra, gpt-6.2-astra, gpt-6-astra, gpt-6.2-sol, gpt-6.1-sol], thinking: [effort], efforts: [low, medium, high, xhigh, max], thinksByDefault: yes, sampling: no, chatTools: no}
  - {source: ai-openai, for: [gpt-6.1-terra, gpt-6-sol, gpt-6-luna, gpt-5.6, gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna], thinking: [off, effort], efforts: [low, medium, high, xhigh, max], sampling: withoutThinking, chatTools: withoutThinking}
  # These refuse tools in the openai-chat dialect also when no effort is named.
  - {source: ai-openai, for: [gpt-6.1-terra, gpt-6-sol, gpt-6-luna, gpt-5.6, gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna], thinksByDefault: yes}
  - {source: ai-openai, for: *openai, maxChatEffort: xhigh}
  - {source: ai-openai, for: [gpt-5.5, gpt-5.4, gpt-5.4-mini, gpt-5.4-nano], thinking: [off, effort], efforts: [low, medium, high, xhigh], sampling: withoutThinking, chatTools: withoutThinking}
  - {source: ai-openai, for: [gpt-5.3-codex, gpt-5.2, gpt-5.1-codex-max], thinking: [off, effort], efforts: [low, medium, high, xhigh], sampling: withoutThinking}
  - {source: ai-openai, for: [gpt-5.1], thinking: [off, effort], efforts: [low, medium, high], sampling: withoutThinking}
  - {source: ai-openai, for: [gpt-5.4-pro, gpt-5.2-pro], thinking: [effort], efforts: [medium, high, xhigh], thinksByDefault: yes, sampling: no}
  - {source: ai-openai, for: [gpt-5.2-codex], thinking: [effort], efforts: [low, medium, high, xhigh], thinksByDefault: yes, sampling: no}
  - {source: ai-openai, for: [gpt-5-pro], thinking: [effort], efforts: [high], thinksByDefault: yes, sampling: no}
  - {source: ai-openai, for: [gpt-5, gpt-5-mini, gpt-5-nano], thinking: [effort], efforts: [minimal, low, medium, high], thinksByDefault: yes, sampling: no}
  - {source: ai-openai, for: [o1, o3, o3-mini, o4-mini, gpt-5-codex], thinking: [effort], efforts: [low, medium, high], thinksByDefault: yes, sampling: no}
  - {source: ai-openai, for: [gpt-4.1, gpt-4.1-mini, gpt-4.1-nano, gpt-4o, gpt-4o-mini, gpt-3.5-turbo, gpt-5-chat-latest], thinking: [], efforts: [], sampling: yes}

  # OpenAI: limits and prices
  - {source: catwalk, for: [gpt-6-astra, gpt-6.1-sol, gpt-6-sol, gpt-6.1-terra, gpt-6-luna, gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna, gpt-5.5, gpt-5.5-pro, gpt-5.4, gpt-5.4-pro], context: 1050000}
  - {source: pi, for: [gpt-6.3-astra, gpt-6.2-astra], maxOutput: 128000, price: {input: 8, output: 40, cacheRead: 0.4, cacheWrite: 10, longContext: {above: 272000, input: 16, output: 60, cacheRead: 0.8, cacheWrite: 20}}}
  - {source: pi, for: [gpt-6-astra], maxOutput: 128000, price: {input: 10, output: 50, cacheRead: 1, cacheWrite: 12.5, longContext: {above: 272000, input: 20, output: 75, cacheRead: 2, cacheWrite: 25}}}
  - {source: pi, for: [gpt-6.2-sol, gpt-6.1-sol], maxOutput: 128000, price: {input: 2, output: 10, cacheRead: 0.1, cacheWrite: 2.5, longContext: {above: 272000, input: 4, output: 15, cacheRead: 0.2, cacheWrite: 5}}}
  - {source: pi, for: [gpt-6-sol], maxOutput: 128000, price: {input: 2, output: 10, cacheRead: 0.2, cacheWrite: 2.5, longContext: {above: 272000, input: 4, output: 15, cacheRead: 0.4, cacheWrite: 5}}}
  - {source: pi, for: [gpt-6.1-terra], maxOutput: 128000, price: {input: 1, output: 5, cacheRead: 0.05, cacheWrite: 1.25, longContext: {above: 272000, input: 2, output: 7.5, cacheRead: 0.1, cacheWrite: 2.5}}}
  - {source: pi, for: [gpt-6-luna], maxOutput: 128000, price: {input: 0.1, output: 0.5, cacheRead: 0.01, cacheWrite: 0.125, longContext: {above: 272000, input: 0.2, output: 0.75, cacheRead: 0.02, cacheWrite: 0.25}}}
  - {source: pi, for: [gpt-5.6-sol], maxOutput: 128000, price: {input: 4, output: 20, cacheRead: 0.4, cacheWrite: 5, longContext: {above: 272000, input: 8, output: 30, cacheRead: 0.8, cacheWrite: 10}}}
  - {source: pi, for: [gpt-5.6-terra], maxOutput: 128000, price: {input: 2, output: 12, cacheRead: 0.2, cacheWrite: 2.5, longContext: {above: 272000, input: 4, output: 18, cacheRead: 0.4, cacheWrite: 5}}}
  - {source: pi, for: [gpt-5.6-luna], maxOutput: 128000, price: {input: 0.2, output: 1.2, cacheRead: 0.02, cacheWrite: 0.25, longContext: {above: 272000, input: 0.4, output: 1.8, cacheRead: 0.04, cacheWrite: 0.5}}}
  - {source: pi, for: [gpt-5.5], maxOutput: 128000, price: {input: 5, output: 30, cacheRead: 0.5, longContext: {above: 272000, input: 10, output: 45, cacheRead: 1}}}
  - {source: pi, for: [gpt-5.5-pro, gpt-5.4-pro], maxOutput: 128000, price: {input: 30, output: 180, longContext: {above: 272000, input: 60, output: 270}}}
  - {source: pi, for: [gpt-5.4], maxOutput: 128000, price: {input: 2.5, output: 15, cacheRead: 0.25, longContext: {above: 272000, input: 5, output: 22.5, cacheRead: 0.5}}}
  - {source: pi, for: [gpt-5.4-mini], context: 400000, maxOutput: 128000, price: {input: 0.75, output: 4.5, cacheRead: 0.075}}
  - {source: pi, for: [gpt-5.4-nano], context: 400000, maxOutput: 128000, price: {input: 0.2, output: 1.25, cacheRead: 0.02}}
  - {source: pi, for: [gpt-5.3-codex, gpt-5.2], context: 400000, maxOutput: 128000, price: {input: 1.75, output: 14, cacheRead: 0.175}}
  - {source: pi, for: [gpt-5.2-pro], context: 400000, maxOutput: 128000, price: {input: 21, output: 168}}
  - {source: pi, for: [gpt-5.1], context: 400000, maxOutput: 128000, price: {input: 1.25, output: 10, cacheRead: 0.125}}
  - {source: pi, for: [gpt-4.1], context: 1047576, maxOutput: 32768, price: {input: 2, output: 8, cacheRead: 0.5}}
  - {source: pi, for: [gpt-4.1-mini], context: 1047576, maxOutput: 32768, price: {input: 0.4, output: 1.6, cacheRead: 0.1}}
  - {source: pi, for: [gpt-4o], context: 128000, maxOutput: 16384, price: {input: 2.5, output: 10, cacheRead: 1.25}}
  - {source: pi, for: [gpt-4o-mini], context: 128000, maxOutput: 16384, price: {input: 0.15, output: 0.6, cacheRead: 0.075}}
  - {source: genai-prices, for: [gpt-4o-2024-05-13], price: {input: 5, output: 15}}
  - {source: genai-prices, for: [gpt-5], context: 400000, price: {input: 1.25, output: 10, cacheRead: 0.125}}
  - {source: genai-prices, for: [gpt-5-mini], context: 400000, price: {input: 0.25, output: 2, cacheRead: 0.025}}
  - {source: genai-prices, for: [gpt-5-nano], context: 400000, price: {input: 0.05, output: 0.4, cacheRead: 0.005}}
  - {source: genai-prices, for: [o3], context: 200000, price: {input: 2, output: 8, cacheRead: 0.5}}
  - {source: genai-prices, for: [o4-mini], context: 200000, price: {input: 1.1, output: 4.4, cacheRead: 0.275}}
  - {source: genai-prices, for: [text-embedding-3-small], price: {input: 0.02, output: 0}}
  - {source: genai-prices, for: [text-embedding-3-large], price: {input: 0.13, output: 0}}
  - {source: genai-prices, for: [text-embedding-ada-002], price: {input: 0.1, output: 0}}

  # OpenAI: retirements. The SDK names no replacements, so these are llmbus's choice.
  - {source: openai-go, for: [gpt-5.1], retires: 2027-04-01, replacement: gpt-6.2-sol}
  - {source: openai-go, for: [gpt-5.4-nano], retires: 2027-04-01, replacement: gpt-6-luna}
  - {source: openai-go, for: [gpt-4.1, gpt-4o], retires: 2027-01-14, replacement: gpt-6.1-terra}
  - {source: openai-go, for: [gpt-4.1-mini, gpt-4o-mini], retires: 2027-01-14, replacement: gpt-6-luna}
  - {source: openai-go, for: [gpt-5, gpt-5-pro, o3, o3-pro], retires: 2026-12-11, replacement: gpt-6.2-sol}
  - {source: openai-go, for: [gpt-5-mini, gpt-5-nano], retires: 2026-12-11, replacement: gpt-6-luna}
  - {source: openai-go, for: [o1, o1-pro, gpt-4, gpt-4-0613, gpt-4-turbo, gpt-4-1106-preview, gpt-4o-2024-05-13], retires: 2026-10-23, replacement: gpt-6.2-sol}
  - {source: openai-go, for: [o3-mini, o4-mini, gpt-4.1-nano, gpt-3.5-turbo], retires: 2026-10-23, replacement: gpt-6-luna}
  - {source: openai-go, for: [gpt-5.3-chat-latest, gpt-5.2-chat-latest], retires: 2026-08-10, replacement: gpt-6.1-terra}
  - {source: openai-go, for: [gpt-5-codex, gpt-5.1-codex, gpt-5.1-codex-max, gpt-5-chat-latest, gpt-5.1-chat-latest], retires: 2026-07-23, replacement: gpt-6.2-sol}
  - {source: openai-go, for: [chatgpt-4o-latest], retires: 2026-02-17, replacement: gpt-6.1-terra}
  - {source: openai-go, for: [o1-mini], retires: 2025-10-27, replacement: gpt-6-luna}
  - {source: openai-go, for: [o1-preview], retires: 2025-07-28, replacement: gpt-6.2-sol}

  # Anthropic: capabilities
  - source: ai-anthropic
    for: &claude-adaptive [claude-opus-5-6, claude-opus-5-5, claude-opus-5, claude-opus-4-8, claude-opus-4-7, claude-sonnet-5-6, claude-sonnet-5-5,
      claude-sonnet-5, claude-haiku-5-5, claude-fable-5-2, claude-fable-5-1, claude-fable-5]
    thinking: [adaptive]
    efforts: [low, medium, high, xhigh, max]
    sampling: no
    forcedTool: yes
    lateSystem: yes
    schema: yes
    images: yes
    documents: yes
    refusedKeywords: &claude-keywords [minimum, maximum, exclusiveMinimum, exclusiveMaximum, multipleOf, minLength, maxLength, pattern,
      minItems, maxItems, uniqueItems, minProperties, maxProperties, not, oneOf]
  - {source: ai-anthropic, for: [claude-opus-5-6, claude-opus-5-5, claude-sonnet-5-6, claude-sonnet-5-5, claude-fable-5-2, claude-fable-5-1], thinksByDefault: yes, forcedTool: no, boundThinking: yes}
  - {source: ai-anthropic, for: [claude-fable-5], thinksByDefault: yes}
  - {source: ai-anthropic, for: [claude-sonnet-5-5], thinking: [adaptive, betweenTools]}
  - {source: ai-anthropic, for: [claude-opus-5, claude-haiku-5-5], thinking: [off, adaptive], maxEffortWithoutThinking: high}
  - {source: ai-anthropic, for: [claude-sonnet-5, claude-opus-4-8, claude-opus-4-7], thinking: [off, adaptive]}
  - {source: ai-anthropic, for: [claude-opus-4-7], lateSystem: no}
  - {source: pi-catalog, for: [claude-haiku-5-5, claude-mythos-5-2, claude-mythos-5-1], boundThinking: yes}
  - source: ai-anthropic
    for: [claude-opus-4-6, claude-sonnet-4-6, claude-opus-4-5, claude-sonnet-4-5, claude-haiku-4-5]
    thinking: [off, budget]
    thinksByDefault: no
    efforts: []
    sampling: withoutThinking
    maxTemperature: 1
    temperatureWithTopP: no
    lateSystem: no
    schema: yes
    images: yes
    documents: yes
    refusedKeywords: *claude-keywords
  - {source: ai-anthropic, for: [claude-opus-4-6, claude-sonnet-4-6], thinking: [off, adaptive, budget], efforts: [low, medium, high, max], forcedTool: yes}
  - {source: ai-anthropic, for: [claude-opus-4-5], efforts: [low, medium, high]}
  - {source: ai-anthropic, for: [claude-opus-4-1, claude-opus-4-0, claude-opus-4], thinking: [off, budget], maxTemperature: 1, maxOutput: 32000}
  - {source: ai-anthropic, for: [claude-sonnet-4-0, claude-sonnet-4], thinking: [off, budget], maxTemperature: 1, maxOutput: 64000}
  - {source: ai-anthropic, for: [claude-3-haiku], maxOutput: 4096, defaultOutput: 4096}
  - {source: anthropic-go, for: [claude-opus-4-6, claude-sonnet-4-6, claude-opus-4-5, claude-sonnet-4-5, claude-haiku-4-5], minBudget: 1024}
  - source: anthropic-docs
    for: [claude-opus-4-5, claude-sonnet-4-5, claude-haiku-4-5, claude-opus-4-1, claude-opus-4-0, claude-opus-4, claude-sonnet-4-0, claude-sonnet-4]
    thinksByDefault: no
    sampling: withoutThinking
    forcedTool: withoutThinking
    prefill: withoutThinking
  - {source: prefill-report, for: *claude-adaptive, prefill: no} # "4.6 and later"
  - {source: prefill-report, for: [claude-opus-4-6, claude-sonnet-4-6], prefill: no}

  # Anthropic: limits and prices
  - {source: pi, for: *claude-adaptive, context: 1000000, maxOutput: 128000}
  - {source: pi, for: [claude-opus-4-6, claude-sonnet-4-6], context: 1000000, maxOutput: 128000}
  - {source: catwalk, for: [claude-opus-4-5, claude-sonnet-4-5, claude-haiku-4-5], context: 200000, maxOutput: 64000}
  - {source: pi, for: [claude-fable-5-2], price: {input: 8, output: 40, cacheRead: 0.2, cacheWrite: 10, cacheWriteHour: 16}}
  - {source: pi, for: [claude-fable-5-1], price: {input: 10, output: 50, cacheRead: 0.25, cacheWrite: 12.5, cacheWriteHour: 20}}
  - {source: pi, for: [claude-fable-5], price: {input: 10, output: 50, cacheRead: 1, cacheWrite: 12.5, cacheWriteHour: 20}}
  - {source: catwalk, for: [claude-mythos-5-1], context: 1000000, maxOutput: 128000, price: {input: 10, output: 50, cacheRead: 0.25, cacheWrite: 12.5}}
  - {source: catwalk, for: [claude-mythos-5], context: 1000000, maxOutput: 128000, price: {input: 10, output: 50, cacheRead: 1, cacheWrite: 12.5}}
  - {source: pi, for: [claude-opus-5-6, claude-opus-5-5], price: {input: 4, output: 20, cacheRead: 0.2, cacheWrite: 5, cacheWriteHour: 8}}
  - {source: pi, for: [claude-opus-5, claude-opus-4-8, claude-opus-4-7, claude-opus-4-6, claude-opus-4-5], price: {input: 5, output: 25, cacheRead: 0.5, cacheWrite: 6.25, cacheWriteHour: 10}}
  - {source: pi, for: [claude-sonnet-5-6, claude-sonnet-5-5], price: {input: 2, output: 10, cacheRead: 0.1, cacheWrite: 2.5, cacheWriteHour: 4}}
  - {source: pi, for: [claude-sonnet-5], price: {input: 2, output: 10, cacheRead: 0.2, cacheWrite: 2.5, cacheWriteHour: 4}}
  - {source: pi, for: [claude-sonnet-4-6], price: {input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, cacheWriteHour: 6}}
  - {source: genai-prices, for: [claude-sonnet-4-5], price: {input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, cacheWriteHour: 6, longContext: {above: 200000, input: 6, output: 22.5, cacheRead: 0.6, cacheWrite: 7.5, cacheWriteHour: 12}}}
  - {source: pi, for: [claude-haiku-5-5], price: {input: 0.1, output: 0.5, cacheRead: 0.01, cacheWrite: 0.125, cacheWriteHour: 0.2, longContext: {above: 100000, input: 0.5, output: 2.5, cacheRead: 0.05, cacheWrite: 0.625, cacheWriteHour: 1}}}
  - {source: pi, for: [claude-haiku-4-5], price: {input: 1, output: 5, cacheRead: 0.1, cacheWrite: 1.25, cacheWriteHour: 2}}

  # Anthropic: retirements. For Opus 4, Opus 4.1 and Sonnet 4 the replacement is llmbus's choice.
  - {source: anthropic-go, for: [claude-opus-4-5], retires: 2027-01-22, replacement: claude-opus-5-5}
  - {source: anthropic-go-2.15, for: [claude-sonnet-4-5], retires: 2026-11-30, replacement: claude-sonnet-5-5}
  - {source: anthropic-go-2.15, for: [claude-mythos-preview], retires: 2026-06-30, replacement: claude-mythos-5}
  - {source: anthropic-go-1.50, for: [claude-opus-4-1], retires: 2026-08-05, replacement: claude-opus-5-6}
  - {source: anthropic-go-1.50, for: [claude-opus-4-0, claude-opus-4], retires: 2026-06-15, replacement: claude-opus-5-6}
  - {source: anthropic-go-1.50, for: [claude-sonnet-4-0, claude-sonnet-4], retires: 2026-06-15, replacement: claude-sonnet-5-6}
  - {source: anthropic-go-1.50, for: [claude-3-haiku], retires: 2026-04-20, replacement: claude-haiku-4-5}

  # Gemini: capabilities
  - source: ai-google
    for: [gemini-4-argon, gemini-4-carbon, gemini-4-hydrogen, gemini-4-neon, gemini-3.8-flash, gemini-3.7-flash, gemini-3.6-flash, gemini-3.5-flash,
      gemini-3.5-flash-lite, gemini-3.1-pro-preview, gemini-3.1-flash-lite-preview, gemini-3-flash-preview, gemini-2.5-pro, gemini-2.5-flash, gemini-2.5-flash-lite]
    thinking: [off, effort, budget]
    efforts: [low, medium, high]
    maxBudget: 24576
    sampling: yes
    schema: yes
    schemaWithTools: yes
    images: yes
    documents: yes
    refusedKeywords: [const]
  - {source: ai-google, for: [gemini-4-hydrogen, gemini-4-neon], efforts: [low, medium, high, xhigh]}
  - {source: ai-google, for: [gemini-3.6-flash, gemini-3.5-flash, gemini-3.5-flash-lite, gemini-3.1-flash-lite-preview, gemini-3-flash-preview], efforts: [minimal, low, medium, high]}
  - {source: ai-google, for: [gemini-3.5-flash-lite, gemini-3.1-pro-preview], thinking: [effort, budget], thinksByDefault: yes}
  - {source: ai-google, for: [gemini-2.5-flash, gemini-2.5-flash-lite], thinking: [off, budget], efforts: [], schemaWithTools: no}
  - {source: ai-google, for: [gemini-2.5-pro], thinking: [budget], thinksByDefault: yes, efforts: [], minBudget: 128, maxBudget: 32768, schemaWithTools: no}
  - {source: catwalk, for: [gemini-3.1-flash-lite], efforts: [minimal, low, medium, high], images: yes}

  # Gemini: limits and prices. Sources disagree on the output limits of Argon, Carbon and Hydrogen, and on the price of 2.5 Pro.
  - {source: pi, for: [gemini-4-argon, gemini-4-carbon], context: 1048576, price: {input: 4, output: 20, cacheRead: 0.2}}
  - {source: pi, for: [gemini-4-hydrogen], context: 1048576, price: {input: 1.5, output: 7.5, cacheRead: 0.075}}
  - {source: pi, for: [gemini-4-neon], context: 1048576, maxOutput: 65536, price: {input: 3, output: 15, cacheRead: 0.15}}
  - {source: pi, for: [gemini-3.8-flash, gemini-3.7-flash, gemini-3.6-flash], context: 1048576, maxOutput: 65536, price: {input: 1.5, output: 7.5, cacheRead: 0.15}}
  - {source: pi, for: [gemini-3.5-flash], context: 1048576, maxOutput: 65536, price: {input: 1.5, output: 9, cacheRead: 0.15}}
  - {source: pi, for: [gemini-3.5-flash-lite, gemini-2.5-flash], context: 1048576, maxOutput: 65536, price: {input: 0.3, output: 2.5, cacheRead: 0.03}}
  - {source: pi, for: [gemini-3.1-pro-preview], context: 1048576, maxOutput: 65536, price: {input: 2, output: 12, cacheRead: 0.2, longContext: {above: 200000, input: 4, output: 18, cacheRead: 0.4}}}
  - {source: pi, for: [gemini-3.1-flash-lite], context: 1048576, maxOutput: 65536, price: {input: 0.25, output: 1.5, cacheRead: 0.025}}
  - {source: pi, for: [gemini-3-flash-preview], context: 1048576, maxOutput: 65536, price: {input: 0.5, output: 3, cacheRead: 0.05}}
  - {source: pi, for: [gemini-2.5-flash-lite], context: 1048576, maxOutput: 65536, price: {input: 0.1, output: 0.4, cacheRead: 0.01}}
  - {source: pi, for: [gemini-2.5-pro], context: 1048576, maxOutput: 65536}
  - {source: genai-prices, for: [gemini-embedding-001], price: {input: 0.15, output: 0}}
  - {source: genai-prices, for: [gemini-embedding-2], price: {input: 0.2, output: 0}}

  # Gemini: retirements. The date is the day on which the source found them gone.
  - {source: ai-google, for: [gemini-3-pro-preview], retires: 2026-12-02, replacement: gemini-3.1-pro-preview}
  - {source: ai-google, for: [gemini-2.0-flash], retires: 2026-12-02, replacement: gemini-3.8-flash}

  # DeepSeek. It ignores sampling while it thinks, and refuses none.
  - source: ai-deepseek
    for: &deepseek [deepseek-flash, deepseek-v4-flash, deepseek-v4-pro]
    dialects: [openai-chat]
    thinking: [off, effort]
    thinksByDefault: yes
    efforts: [low, high, max]
    sampling: yes
    schema: no
    documents: no
    needsReasoning: yes
    thinkingSwitch: yes
  - {source: tool-choice-report, for: *deepseek, forcedTool: withoutThinking}
  - {source: pi, for: [deepseek-flash], images: yes}
  - {source: pi, for: [deepseek-v4-pro], images: no}
  - {source: catwalk, for: [deepseek-v4-flash, deepseek-v4-pro], context: 1000000, maxOutput: 384000}
  - {source: pi, for: [deepseek-flash], context: 1000000, maxOutput: 384000}
  - {source: pi-catalog, for: [deepseek-flash, deepseek-v4-flash], price: {input: 0.3, output: 1.2, cacheRead: 0.006, offPeak: {peakHours: [1, 2, 3, 6, 7, 8, 9], input: 0.15, output: 0.6, cacheRead: 0.003}}}
  - {source: pi-catalog, for: [deepseek-v4-pro], price: {input: 1.32, output: 3.96, cacheRead: 0.044, offPeak: {peakHours: [1, 2, 3, 6, 7, 8, 9], input: 0.66, output: 1.98, cacheRead: 0.022}}}
  - {source: ai-deepseek, for: [deepseek-chat, deepseek-reasoner], retires: 2026-07-24, replacement: deepseek-flash}

  # Mistral
  - {source: ai-mistral, for: [mistral-medium-latest, mistral-small-latest, magistral-medium-latest, magistral-small-latest], dialects: [openai-chat], thinking: [off, effort], efforts: [high]}
  - {source: ai-mistral, for: [mistral-large-4, mistral-large-4-0], dialects: [openai-chat], thinking: [effort], efforts: [low, medium, high]}
  - {source: ai-mistral, for: [mistral-large-latest, codestral-latest, ministral-3b-latest, ministral-8b-latest, ministral-14b-latest], dialects: [openai-chat], thinking: [], efforts: []}
