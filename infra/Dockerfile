# From the repository's root: docker build -f infra/Dockerfile --build-arg TORCH_INDEX_URL=... .
FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
# PyTorch's index of CPU wheels. The default build of torch brings gigabytes of CUDA libraries.
ARG TORCH_INDEX_URL
ENV PATH=/opt/ragline/bin:$PATH
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/ragline \
    && pip install --no-cache-dir --no-deps --constraint constraints.txt \
        --index-url "${TORCH_INDEX_URL:?set it to the index of CPU wheels of PyTorch}" torch
COPY . .
# The wheel gets these folders through links in ragline/. A checkout on Windows has text files in their place.
RUN for name in flows pipeline schemas; do rm -rf "ragline/$name" && ln -s "../$name" "ragline/$name"; done
RUN pip install --no-cache-dir --constraint constraints.txt ".[dask,postgresql,s3]" \
    && python -c "import torch; assert torch.version.cuda is None, 'TORCH_INDEX_URL gave a CUDA build'"

FROM base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        git openssh-client tesseract-ocr tesseract-ocr-eng tesseract-ocr-vie \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home ragline \
    && install --directory --owner ragline --group ragline --mode 700 /state /cache
COPY --from=build /opt/ragline /opt/ragline
ENV PATH=/opt/ragline/bin:$PATH \
    RAGLINE_STATE=/state \
    RAGLINE_CACHE=/cache/ragline \
    HF_HOME=/cache/huggingface \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 10001
WORKDIR /home/ragline
CMD ["ragline", "--help"]
