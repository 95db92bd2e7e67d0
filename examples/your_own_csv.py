"""From a table of ratings to recommendations under its own ids."""

import argparse

from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import Recommender, evaluate, fit, read_interactions

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a CSV, TSV, Parquet or JSON lines file")
    parser.add_argument("--user", help="the user column's name; by default the first")
    parser.add_argument("--item", help="the item column's name; by default the second")
    parser.add_argument("--rating", help="the rating column's name; by default every row counts")
    parser.add_argument("--min-rating", type=float)
    parser.add_argument("--sep")
    parser.add_argument("--header", action=argparse.BooleanOptionalAction)
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--save", help="a file for the trained recommender")
    args = parser.parse_args()

    options = {name: value for name, value in vars(args).items() if name != "save"}
    data = read_interactions(**options)
    rest, test = data.split_by_user(0.2)
    train, valid = rest.split_by_user(0.1)
    model = LightGCN(data.num_nodes, embedding_dim=64, num_layers=3)
    fit(model, train, epochs=300, lr=0.01, valid=valid)
    print(data, evaluate(model, train, test, exclude=valid), sep="\n")

    recommender, user = Recommender(model, data), data.user_ids[0]
    print(f"For {user}:", *recommender.recommend(user, k=5), sep="\n  ")
    if args.save:
        recommender.save(args.save)
