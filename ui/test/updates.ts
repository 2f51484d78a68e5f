/** Builds the session updates that the tests play. */

import type * as acp from "@agentclientprotocol/sdk";

export function answerChunk(text: string): acp.SessionUpdate {
  return { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
}

export function userChunk(text: string): acp.SessionUpdate {
  return { sessionUpdate: "user_message_chunk", content: { type: "text", text } };
}

export function callUpdate(toolCallId: string, fields: Partial<acp.ToolCallUpdate>): acp.SessionUpdate {
  return { sessionUpdate: "tool_call_update", toolCallId, ...fields };
}

export function subagentStart(sessionId: string): acp.SessionUpdate {
  return { sessionUpdate: "subagent_update", sessionId, title: "scout" };
}

export function turnEnd(turnId: string): acp.SessionUpdate {
  return { sessionUpdate: "session_info_update", _meta: { talaria: { turnId } } };
}

export function textContent(text: string): acp.ToolCallContent {
  return { type: "content", content: { type: "text", text } };
}

export function diffContent(path: string, oldText: string, newText: string): acp.ToolCallContent {
  return { type: "diff", path, oldText, newText };
}
