"""Turn one labeler's labels into votes, whose scopes bound a user's influence on the shared model."""

from collections import Counter
from collections.abc import Mapping

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import TemporaryError
from bayesfilter.model.votes import SHARED_SCOPES, Vote, VoteScope, choose_scope, is_mostly_opposed
from bayesfilter.training.refit import CONCURRENT_REBUILD_MESSAGE
from bayesfilter.users import OPERATOR


def create_votes(loader: ModelLoader, labeler: str, labels: Mapping[int, int], schema_id: int) -> dict[int, Vote]:
    """Return the votes to store for the `labels` of `labeler`, by message number.

    A user's vote gets its scope from the score that the model of `loader` now gives the keys under `schema_id`. If the
    user mostly opposes the shared model, all their votes, earlier ones included, become personal.

    Raises TemporaryError if a concurrent rebuild deleted the keys.
    """
    votes = {number: Vote(label) for number, label in labels.items()}
    if labeler == OPERATOR or not labels:
        return votes
    with loader.store.begin_read() as transaction:
        replica, classifier = loader.catch_up(transaction), loader.classifier
        scope_counts = transaction.examples.count_by_scope(labeler).get(labeler, Counter())
        other_example_count = sum(replica.counts.example_counts) - sum(scope_counts[scope] for scope in SHARED_SCOPES)

        numbers_to_score = [] if classifier.missing_examples else list(labels)
        for chunk in split_into_chunks(numbers_to_score):
            keys_by_number = transaction.messages.get_keys(schema_id, chunk)
            if len(keys_by_number) < len(chunk):
                raise TemporaryError(CONCURRENT_REBUILD_MESSAGE)
            scores = classifier.scorer.compute_log_odds([keys_by_number[number] for number in chunk])
            for number, log_odds in zip(chunk, scores, strict=True):
                scope = choose_scope(labels[number], log_odds, scope_counts, other_example_count)
                votes[number] = Vote(labels[number], scope)
                scope_counts[scope] += 1

        if is_mostly_opposed(scope_counts, other_example_count):
            earlier_votes = transaction.examples.get_installation_wide_votes(labeler)
            for number, vote in (earlier_votes | votes).items():
                votes[number] = vote._replace(scope=VoteScope.PERSONAL) if vote.scope in SHARED_SCOPES else vote
    return votes
