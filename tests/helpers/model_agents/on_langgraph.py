"""A LangGraph graph of a model and its tools."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from . import KEY, PROMPT, TOOLS, address


def build(name):
    settings = {"base_url": f"{address(name)}/v1", "api_key": KEY, "max_retries": 1}
    model = ChatOpenAI(model="gpt-5", streaming="stream" in name, **settings)
    model = model.bind_tools(list(TOOLS.values()))

    def think(state):
        return {"messages": [model.invoke([("system", PROMPT), *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node(think).add_node(ToolNode(list(TOOLS.values())))
    builder.add_edge(START, "think").add_edge("tools", "think")
    graph = builder.add_conditional_edges("think", tools_condition).compile()

    def ask(question):
        return graph.invoke({"messages": [question]})["messages"][-1].text

    async def ask_async(question):
        """LangGraph then runs the sync node on the loop's thread pool."""
        return (await graph.ainvoke({"messages": [question]}))["messages"][-1].text

    return ask_async if "async" in name else ask


AGENTS = {name: build(name) for name in ("langgraph", "langgraph-async-stream")}
