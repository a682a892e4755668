"""medspaCy as a worker process. It imports nothing of ours, so it can have its own environment.

Reads {"terms", "notes"} as a line of JSON. Then for each line that names a pipeline, it processes
the notes and prints their mentions as a line of JSON.
"""

import json
import sys


def main():
    import medspacy
    import spacy
    from loguru import logger
    from medspacy.ner import TargetRule

    logger.remove()  # The sentence splitter otherwise logs every token.
    job = json.loads(sys.stdin.readline())
    fastest = spacy.blank("en")
    for name in ("sentencizer", "medspacy_target_matcher", "medspacy_context"):
        fastest.add_pipe(name)
    pipelines = {"default": medspacy.load(), "sentencizer": fastest}
    for nlp in pipelines.values():
        rules = [TargetRule(term, concept) for term, concept in job["terms"].items()]
        nlp.get_pipe("medspacy_target_matcher").add(rules)
    for line in sys.stdin:
        mentions = [
            [(span.start_char, span.end_char, span._.is_negated) for span in doc.ents]
            for doc in pipelines[line.strip()].pipe(job["notes"])
        ]
        print(json.dumps(mentions), flush=True)


if __name__ == "__main__":
    main()
