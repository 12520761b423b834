- replies:
    - text: These replies are scripted, since no model is set. I will write a file.
      calls: [{name: write_file, args: {file_path: hello.txt, content: "Hello from Holdfast.\n"}}]
    - calls: [{name: read_file, args: {file_path: hello.txt}}]
    - text: >-
        That was the whole script. For a real model, start the server with ANTHROPIC_API_KEY, OPENAI_API_KEY or
        OPENAI_BASE_URL set.
