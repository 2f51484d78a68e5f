import { createContext } from "preact";
import type { MessageFromView } from "../chat/messages";

/** Gives any component the session's folders, and the way to send a message to the view's host. */
export const ViewContext = createContext({ folders: [""], send: (_message: MessageFromView) => {} });
