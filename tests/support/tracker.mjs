// An issue tracker on npm's GraphQL Yoga, with the schema in tracker.graphql.
// Arguments: the folder that has node_modules, the port, and the bearer token that it wants.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';

const [folder, port, token] = process.argv.slice(2);
const { createSchema, createYoga } = await import(`${folder}/node_modules/graphql-yoga/esm/index.js`);

const issues = [];
const find = (id) => issues.find((issue) => issue.id === id);

function page(_, { filter = {}, first, after = '0' }) {
  const matching = issues.filter((issue) => (filter.or ?? [filter]).some((f) => issue.title.includes(f.title ?? '')));
  const end = Number(after) + first;
  const pageInfo = { hasNextPage: end < matching.length, endCursor: String(end) };
  return { totalCount: matching.length, nodes: matching.slice(Number(after), end), pageInfo };
}

const resolvers = {
  Query: { issues: page, issue: (_, { id }) => find(id) },
  Mutation: {
    createIssue(_, { input }) {
      if (!input.title.trim()) return { userErrors: [{ field: ['input', 'title'], message: 'Title is blank' }] };
      issues.push({ id: String(issues.length + 1), state: 'OPEN', ...input });
      return { issue: issues.at(-1), userErrors: [] };
    },
    assign: (_, { id, ...changes }) => Object.assign(find(id), changes),
  },
  Issue: {
    votes(issue) {
      if (issue.title === 'broken') throw new Error('The counter is down');
      return 0;
    },
  },
};

const typeDefs = readFileSync(new URL('tracker.graphql', import.meta.url), 'utf8');
const yoga = createYoga({ schema: createSchema({ typeDefs, resolvers }), logging: false });
createServer((request, response) => {
  if (request.headers.authorization === `Bearer ${token}`) return yoga(request, response);
  response.writeHead(401).end();
}).listen(Number(port), '127.0.0.1');
