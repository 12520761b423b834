- name: load_document
  description: >-
    Read and index a PDF or text document, such as a paper, for retrieval with query_knowledge_base. The index lasts as long as the thread.
    Loading a file again replaces its passages.
  tags: [rag, files]
  parameters:
    type: object
    properties:
      file_path: {type: string, minLength: 1, description: "A .pdf with a text layer, or a text file."}
      chunk_size: {type: integer, minimum: 100, maximum: 8000, default: 1000, description: Most characters in a passage.}
      chunk_overlap:
        {type: integer, minimum: 0, maximum: 4000, default: 200, description: Characters that neighbouring passages share.}
      embedding_provider:
        type: string
        enum: [huggingface, openai]
        default: huggingface
        description: huggingface runs all-MiniLM-L6-v2 on this machine. openai sends the text to OpenAI and needs a key.
    required: [file_path]
    additionalProperties: false
  command: [python3, -I, run.py, "documents:load_document"]
  requires:
    python: [numpy, pypdf, onnxruntime, tokenizers]
    optional_env: [OPENAI_API_KEY, OPENAI_BASE_URL, OPENAI_EMBEDDING_MODEL]
    optional_network: true
  network: [api.openai.com, $OPENAI_BASE_URL]
  approval: true
  timeout: 1800

- name: query_knowledge_base
  description: >-
    Search the documents that load_document indexed for the passages nearest in meaning to a question. Each comes with
    its file and its page or line, to cite. The nearest passage may not hold the answer: read it.
  tags: [rag, analysis]
  parameters:
    type: object
    properties:
      query: {type: string, minLength: 1, maxLength: 2000, description: A question or a phrase.}
      file_path: {type: string, minLength: 1, description: "A loaded document. Without it, all are searched."}
      top_k: {type: integer, minimum: 1, maximum: 50, default: 5, description: How many passages.}
    required: [query]
    additionalProperties: false
  command: [python3, -I, run.py, "documents:query_knowledge_base"]
  requires:
    python: [numpy, onnxruntime, tokenizers]
    optional_env: [OPENAI_API_KEY, OPENAI_BASE_URL]
    optional_network: true
  network: [api.openai.com, $OPENAI_BASE_URL]
  approval: false
  timeout: 300
