// What `kogd lsp` adds to LSP, as docs/reference/lsp.md describes it.

import {
  NotificationType,
  type Range,
  RequestType,
  type TextDocumentIdentifier,
  type TextDocumentPositionParams,
  type TextEdit,
} from "vscode-languageclient";

export interface Status {
  state: "ready" | "loading" | "offline" | "error";
  message?: string | null;
  model?: string | null;
  progress?: number | null;
  warning?: string | null;
  latencyMs?: number | null;
  busy?: boolean;
}

export interface Rewritten {
  edits: TextEdit[];
  version: number;
  notes: string[];
}

interface RewriteParams {
  textDocument: TextDocumentIdentifier;
  range: Range;
  instruction: string;
}

export const STATUS = new NotificationType<Status>("kogd/status");
export const WHY = new RequestType<object, { text: string }, void>("kogd/why");
export const REWRITE = new RequestType<RewriteParams, Rewritten, void>("kogd/rewrite");
export const FILL = new RequestType<TextDocumentPositionParams, Rewritten, void>("kogd/fill");
