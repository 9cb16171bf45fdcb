"""How the planning of a design grows with the number of tools. From tests/: python -m benchmarks.rendering

`by_sentence` has six variants for each tool, and each variant's request holds every tool. So ten times the tools are
a hundred times the text, although only ten times as much of it is new.
"""

import argparse
import time

import corral_nb as cn


def make_suite(count):
    def make_tool(number):
        description = " ".join(f"Tool {number} does thing {place} to a sample." for place in range(5))
        argument = {"type": "string", "description": f"The sample for tool {number}."}
        schema = {"name": f"tool_{number}", "description": description, "parameters": {"properties": {"x": argument}}}
        return cn.Tool.from_schema(schema)

    tasks = [cn.Task(f"t{number}", f"Use tool {number}.", target="done") for number in range(10)]
    tools = [make_tool(number) for number in range(count)]
    return cn.Suite("many", tools=tools, tasks=tasks, scorer=cn.scorers.exact, mode="first_reply")


def seconds_to_estimate(count, format):
    suite, start = make_suite(count), time.process_time()
    levels = cn.designs.by_sentence(suite)
    cn.Study(suite, [lambda request: "done"], levels=levels, formats=[format], path=None).estimate()
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["json", "native"])
    for format in parser.parse_args().formats:
        seconds_to_estimate(1, format)  # Imports.
        few, many = seconds_to_estimate(10, format), seconds_to_estimate(100, format)
        print(f"{format}: {few:.2f} s of CPU for 10 tools, and {many:.2f} s for 100, or {many / few:.0f} times that")
