defaults:
  - common
  - _self_

graphs: ???  # the run_dir of `sgp predict`, or a file in the graph format
query: ???  # a pattern of triples, or a sentence
top: 20  # matches to give; null gives all
min_score: 0  # that each triple of a match needs: subject score x relation score x object score
run_dir: null  # a folder to write search.csv and search.html in
images: null  # for the page; by default what `sgp predict` was given

sentences:  # used only by a query with words that the graphs lack
  cache: ${oc.env:XDG_CACHE_HOME,'~/.cache'}/sgp/factual
  captions: null  # a copy of FACTUAL's train.csv, in place of the download
  url: https://raw.githubusercontent.com/zhuang-li/FactualSceneGraph/79effff4f53b9625f2068c585cbc1fe08bc15c50/data/factual_sg/random/train.csv
  checksum: sha256:1931a04bd3a1b4a0a5b935a88ccb0e470ad85405e35a5f698eceb73b41bf3c79
  encoder: sentence-transformers/all-MiniLM-L6-v2
  min_similarity: 0.5

hydra:
  help:
    template: |
      sgp search graphs=FILE_OR_OUT query=TEXT [key=value ...]: find images, or moments of a video, by their graphs.

        sgp search graphs=OUT 'query=person ride *'                           * is any label or predicate
        sgp search graphs=OUT 'query=person ride bike, person wear helmet'    one person does both
        sgp search graphs=OUT 'query=person#1 hold *, person#2 wear hat'      two people
        sgp search graphs=OUT 'query=a guy riding a bicycle'                  a sentence

        graphs               the run_dir of `sgp predict`, or a file in the graph format
        top=20               matches to give, the best first; null gives all
        min_score=0          the least score of each triple in a match: subject x predicate x object probability
        run_dir=DIR          also write search.csv with every match, and search.html with the top images
        images=FILE_OR_DIR   where the images are, if they have moved
        sentences.captions=  a copy of FACTUAL's train.csv; else the first sentence downloads it (3.6 MB)
