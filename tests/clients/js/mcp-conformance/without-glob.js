// Module hooks that let the suite load on Node 20. It imports `globSync` of Node 22, which no client scenario calls.

const FS = 'export * from "node:fs"; export const globSync = undefined;';

export function resolve(specifier, context, next) {
  const isSuite = context.parentURL?.includes('/@modelcontextprotocol/conformance/dist/');
  return next(isSuite && specifier === 'fs' ? `data:text/javascript,${encodeURIComponent(FS)}` : specifier, context);
}
