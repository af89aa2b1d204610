import os

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from shop_tools import order_status, refund

model = ChatOpenAI(model=os.environ["MODEL"]).bind_tools([order_status, refund])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
graph.add_node("tools", ToolNode([order_status, refund]))
graph.add_edge(START, "model").add_edge("tools", "model")
agent = graph.add_conditional_edges("model", tools_condition).compile()


def run(task):
    values = task.state.get("_graph", {"messages": []})
    values = agent.invoke(values | {"messages": [*values["messages"], ("user", task.input)]})
    task.state["_graph"] = values
    return values["messages"][-1].text
