from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from pytest_agentsuite import Reply


def as_tool(task, tool):
    def call(**args):
        return task.call(tool.name, **args)

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.schema, func=call
    )


def run(task):
    tools = {tool.name: as_tool(task, tool) for tool in task.tools}
    model = ChatOpenAI(model=task.options["model"], max_retries=0)
    model = model.bind_tools(list(tools.values())) if tools else model
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode(list(tools.values()), handle_tool_errors=True))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    messages = graph.compile().invoke({"messages": [*task.history, ("user", task.input)]})
    answers = [message for message in messages["messages"] if message.type == "ai"]
    if answers[-1].response_metadata.get("finish_reason") == "length":
        raise RuntimeError("the answer was cut off at the token limit")
    counts = [answer.usage_metadata for answer in answers if answer.usage_metadata]
    return Reply(
        answers[-1].text,
        tool_calls=[
            {"tool": call["name"], "args": call["args"], "executed": False}
            for answer in answers
            for call in answer.tool_calls + answer.invalid_tool_calls
            if call["name"] not in tools
        ],
        usage={
            key: sum(n[key] for n in counts) for key in ("input_tokens", "output_tokens") if counts
        },
    )
