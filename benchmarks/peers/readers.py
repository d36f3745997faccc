"""How each peer reads a file. As a script, with PEER FILE ..., it prints the bytes of text in each file."""

import contextlib
import functools
import json
import sys
from pathlib import Path
from typing import Any


def llamaindex(files: list[Path]) -> list[Any]:
    from llama_index.core import SimpleDirectoryReader

    return SimpleDirectoryReader(input_files=files, filename_as_id=True).load_data()


def langchain(file: Path) -> list[Any]:
    if file.suffix == ".md":
        from langchain_core.documents import Document

        return [Document(file.read_text(), metadata={"source": str(file)})]
    from langchain_community import document_loaders as loaders

    loader = {
        ".pdf": loaders.PyPDFLoader,
        ".docx": loaders.Docx2txtLoader,
        ".pptx": loaders.UnstructuredPowerPointLoader,
        ".xlsx": loaders.UnstructuredExcelLoader,
    }[file.suffix]
    return loader(str(file)).load()


def cocoindex(file: Path) -> str:
    """It has no readers of its own, and its examples use docling's layout models. These are lighter."""
    if file.suffix == ".pdf":
        from pypdf import PdfReader

        return "\n\n".join(page.extract_text() for page in PdfReader(file).pages)
    return _markitdown().convert_local(file).markdown


@functools.cache
def _markitdown() -> Any:
    from markitdown import MarkItDown

    return MarkItDown()


def main(peer: str, *files: str) -> None:
    read = {
        "LlamaIndex": lambda file: "".join(document.text for document in llamaindex([file])),
        "LangChain": lambda file: "".join(document.page_content for document in langchain(file)),
        "CocoIndex": cocoindex,
    }[peer]
    sizes = dict.fromkeys(files, 0)
    for file in files:
        with contextlib.suppress(Exception):
            sizes[file] = len(read(Path(file)).strip().encode())
    print(json.dumps(list(sizes.values())))


if __name__ == "__main__":
    main(*sys.argv[1:])
