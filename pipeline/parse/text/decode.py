from ragline.pipeline.parse.decode import decode as decode
