# Two nodes on one PostgreSQL, at 127.0.0.1:8081 and 127.0.0.1:8082. See docs/deploy.md.
name: holdfast

x-node: &node
  build: ..
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}
  # The variables that the agent names, such as those of `sandbox.secrets`.
  env_file: [{path: agent.env, required: false}]
  environment:
    HOLDFAST_DATABASE: postgres://holdfast@postgres/holdfast
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
    HOLDFAST_API_KEYS: ${HOLDFAST_API_KEYS:?set it to a list of user:key or user:key:admin}
    HOLDFAST_DRAIN_SECONDS: "60"
    # Each of these is passed on where it is set.
    HOLDFAST_MODEL:
    HOLDFAST_MAX_RUNNING:
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    GEMINI_API_KEY:
    OPENROUTER_API_KEY:
    DEEPSEEK_API_KEY:
    MISTRAL_API_KEY:
    XAI_API_KEY:
    GROQ_API_KEY:
    AZURE_OPENAI_API_KEY:
    AZURE_OPENAI_ENDPOINT:
    AWS_BEARER_TOKEN_BEDROCK:
    AWS_REGION:
    OLLAMA_BASE_URL:
    ARGO_USER:
    OTEL_EXPORTER_OTLP_ENDPOINT:
    OTEL_EXPORTER_OTLP_HEADERS:
  # Longer than the drain.
  stop_grace_period: 70s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    # Bubblewrap needs these three. Without them, commands are confined by Landlock.
    - seccomp=./seccomp.json
    - apparmor=unconfined
    - systempaths=unconfined

services:
  node-1:
    <<: *node
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["./agent:/etc/holdfast:ro", "node-1:/var/lib/holdfast"]

  node-2:
    <<: *node
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["./agent:/etc/holdfast:ro", "node-2:/var/lib/holdfast"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: holdfast
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=holdfast]
      interval: 2s
      retries: 30

volumes:
  # Only this one needs a backup. The nodes' are caches.
  postgres:
  node-1:
  node-2:
