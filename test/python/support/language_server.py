"""Talks to qgemm-lsp-server as an editor does."""

import json
import re


def converse(tool, *requests):
    """The replies to a whole conversation. The ids 0 and 1 are those of its start and its end."""
    requests = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        *requests,
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0", **request}) for request in requests]
    framed = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    output = tool("qgemm-lsp-server", input=framed).stdout
    return [json.loads(body) for body in re.split(r"Content-Length: \d+\s+", output)[1:]]


def diagnose(tool, *texts):
    """The diagnostics of a document that opens with the first text and changes to the others."""
    document = {"uri": "file:///f.mlir", "languageId": "mlir", "version": 0, "text": texts[0]}
    requests = [{"method": "textDocument/didOpen", "params": {"textDocument": document}}]
    for version, text in enumerate(texts[1:], 1):
        change = {
            "textDocument": {"uri": document["uri"], "version": version},
            "contentChanges": [{"text": text}],
        }
        requests.append({"method": "textDocument/didChange", "params": change})
    replies = converse(tool, *requests)
    return [reply["params"]["diagnostics"] for reply in replies if "params" in reply]
