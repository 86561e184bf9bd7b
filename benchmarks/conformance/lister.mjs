// Prints an MCP server's tools, as the official TypeScript client lists them, once for each line of its input.
// node lister.mjs TOOLSET_FOLDER URL
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [folder, url] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } = createRequire(`${folder}/`)("@modelcontextprotocol/client");

for await (const _ of createInterface({ input: process.stdin })) {
  const client = new Client({ name: "lister", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  console.log(JSON.stringify((await client.listTools()).tools));
  await client.close();
}
