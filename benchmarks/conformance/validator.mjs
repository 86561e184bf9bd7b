// An API that answers each request with what express-openapi-validator finds wrong with it, against a document.
// node validator.mjs TOOLSET_FOLDER DOCUMENT.json PORT
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [folder, file, port] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const express = require("express");
const { middleware } = require("express-openapi-validator");

let document = JSON.parse(readFileSync(file, "utf8"));
if (document.swagger) {
  ({ openapi: document } = await require("swagger2openapi").convertObj(document, { patch: true, warnOnly: true }));
}
// One server stands for all. Replies are not judged, and their schemas take long to load.
document.servers = [{ url: "/api" }];
for (const item of Object.values(document.paths)) {
  for (const each of [item, ...Object.values(item)]) {
    delete each.servers;
    // The validator takes a body to be required unless the document spells out the default, which is that it is not.
    const body = document.components?.requestBodies?.[each.requestBody?.$ref?.split("/").pop()] ?? each.requestBody;
    if (body) body.required ??= false;
    if (each.responses) each.responses = { 200: { description: "" } };
  }
}

// The validator's router takes /pulls/1/merge for /pulls/{base}/{head}, where OpenAPI prefers the more concrete path. So
// each path gets a prefix of its own, and a request is given the prefix of the path that OpenAPI would choose.
const routes = Object.entries(document.paths)
  .map(([path, item]) => ({ path, item, fixed: path.split(/\{.*?\}/) }))
  .map((each) => ({ ...each, pattern: RegExp(`^/api${each.fixed.map(RegExp.escape).join("[^/]+")}$`) }))
  .sort((a, b) => b.fixed.join("").length - a.fixed.join("").length);
document.paths = Object.fromEntries(routes.map(({ path, item }, n) => [`/${n}${path}`, item]));

function route(request, reply, next) {
  const n = routes.findIndex(({ item, pattern }) => item[request.method.toLowerCase()] && pattern.test(request.path));
  request.url = request.originalUrl = request.url.replace("/api", `/api/${n}`);
  next();
}

function validating(coerceTypes) {
  const options = { validateApiSpec: false, validateRequests: { coerceTypes } };
  return express.Router().use(middleware({ apiSpec: structuredClone(document), ...options }));
}

// A form has no types, so only its values are converted before they are checked.
const [forms, others] = [validating("array"), validating(false)];
express()
  .set("query parser", (query) => require("qs").parse(query, { depth: 32, parameterLimit: 100000 }))
  .use(route)
  .use(express.json({ type: ["json", "+json"], strict: false, limit: "16mb" }), express.text())
  .use(express.urlencoded({ extended: true, parameterLimit: 100000, limit: "16mb" }))
  .use((request, reply, next) => (request.is(["urlencoded", "multipart"]) ? forms : others)(request, reply, next))
  .use((request, reply) => reply.json({ fault: request.openapi?.schema ? "" : "no operation matches" }))
  .use((error, request, reply, next) => reply.json({ fault: `${error.status ?? "validator"}: ${error.message}` }))
  .listen(port, "127.0.0.1");
