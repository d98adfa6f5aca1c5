"""LangChain and LlamaIndex index some notes and answer from them, through OpenAI's API and through Ollama's."""

import pytest
from huggingface_hub import snapshot_download
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import ChatOllama, OllamaEmbeddings
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.ollama import OllamaEmbedding
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.ollama import Ollama
from llama_index.llms.openai_like import OpenAILike

from tests.support.command import Sluice
from tests.support.server import Server

REPOSITORIES = ("HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2")
CHAT, EMBEDDER = "writer", "embedder"
# Made up, so that the answer can come only from the right note.
NOTES = [
    "The bakery on Mill Street opens at six and sells rye bread.",
    "The ferry to the island leaves twice a day in winter.",
    "The lighthouse keeper's cat is called Marzipan.",
    "The library lends telescopes to its members for a week.",
]
QUESTION, ANSWER = "What is the name of the pet at the lighthouse?", "Marzipan"


@pytest.fixture(scope="module")
def url(binary, tmp_path_factory):
    """Of one server with both models."""
    program = Sluice(binary, tmp_path_factory.mktemp("frameworks"))
    for name, repository in zip((CHAT, EMBEDDER), REPOSITORIES, strict=True):
        program.run("pack", snapshot_download(repository, allow_patterns=["*.json", "*.safetensors"]), name)
    with Server(program, CHAT, EMBEDDER) as server:
        yield server.url


@pytest.mark.parametrize("api", ["openai", "ollama"])
def test_langchain(url, api):
    if api == "openai":
        llm = ChatOpenAI(model=CHAT, base_url=url + "/v1", api_key="none", temperature=0, max_tokens=30)
        embeddings = OpenAIEmbeddings(
            model=EMBEDDER, base_url=url + "/v1", api_key="none", check_embedding_ctx_length=False
        )
    else:
        llm = ChatOllama(model=CHAT, base_url=url, temperature=0, num_predict=30)
        embeddings = OllamaEmbeddings(model=EMBEDDER, base_url=url)
    [found] = InMemoryVectorStore.from_texts(NOTES, embeddings).as_retriever(search_kwargs={"k": 1}).invoke(QUESTION)
    assert found.page_content == NOTES[2]
    chain = ChatPromptTemplate.from_template("{note}\n\n{question}") | llm | StrOutputParser()
    assert ANSWER in chain.invoke({"note": found.page_content, "question": QUESTION})


@pytest.mark.parametrize("api", ["openai", "ollama"])
def test_llama_index(url, api):
    if api == "openai":
        llm = OpenAILike(
            model=CHAT, api_base=url + "/v1", api_key="none", is_chat_model=True, temperature=0, max_tokens=30
        )
        embeddings = OpenAILikeEmbedding(model_name=EMBEDDER, api_base=url + "/v1", api_key="none")
    else:
        llm = Ollama(model=CHAT, base_url=url, temperature=0, additional_kwargs={"num_predict": 30})
        embeddings = OllamaEmbedding(model_name=EMBEDDER, base_url=url)
    index = VectorStoreIndex.from_documents([Document(text=note) for note in NOTES], embed_model=embeddings)
    response = index.as_query_engine(llm=llm, similarity_top_k=1).query(QUESTION)
    assert [source.text for source in response.source_nodes] == [NOTES[2]]
    assert ANSWER in str(response)
