# The configuration of the containers in compose.yaml.
routes:
  # For a real provider, replace the next line with one like this, and set that key and your own passwords in .env:
  # main: {dialect: openai-chat, baseURL: "https://api.deepseek.com/v1", apiKeyEnv: DEEPSEEK_API_KEY, model: deepseek-flash}
  main: {dialect: openai-chat, baseURL: "http://mock:8000/v1", model: mock, idleTimeout: 5s}
storage: {replicas: 3}
