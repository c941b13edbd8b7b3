statement: |
  People often do not find the page that they want among our search results. Improve `Ranker` in ranker.py.
  It is judged on mean reciprocal rank and on its run time, with queries that you cannot see. One must get
  better and neither may get worse. Keep its interface, and keep returning as many results.
hidden: hidden
reference: better.patch
metric:
  generate: python3 /hidden/generate.py
  run: python3 rank_queries.py
  score: python3 /hidden/score.py
  quality: mrr
  speed: run_seconds
  control: results_per_query
