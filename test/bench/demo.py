"""Index real vectors in a scratch server, and search them."""

from bench import command
from bench.clients import Client, recall_and_rate, search_statement
from bench.server import OURS, build_index, load_table, open_server
from harness.exact import Truth
from harness.host import gpu_name, why_no_gpu


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "sift")
    options = parser.parse_args()
    data, metric = command.load_data(options)

    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        build = build_index(cluster, OURS, metric)
        print(f"Finding the exact answers to {len(data.queries)} queries")
        truth = Truth(data.base, data.queries, 10, metric)
        statement = search_statement(metric, truth.k)
        print(statement)
        client = Client(cluster.parameters(), statement, {"enable_seqscan": "off"})
        recall, rate = recall_and_rate(client, truth)

    remark = gpu_name() if build.device == "GPU" else why_no_gpu()
    print()
    print(f"Device            {build.device}" + (f" ({remark})" if remark else ""))
    print(f"Build time        {build.seconds:.2f} s for {len(data.base):,} rows")
    print(f"Index size        {build.size_mb:.1f} MB")
    print(f"Recall@10         {recall:.3f}")
    print(f"Queries a second  {rate:,.0f} from one client")


if __name__ == "__main__":
    command.run(main)
