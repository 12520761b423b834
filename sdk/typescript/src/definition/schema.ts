// Schemas in the two forms that the package takes: a Standard Schema, such as zod's, and plain JSON Schema.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';
import type { FromSchema, JSONSchema } from 'json-schema-to-ts';
import { isPlainObject } from '../client/arguments.js';
import { DefinitionError, messageOf } from '../client/errors.js';

export type JsonSchema = { readonly [keyword: string]: unknown };

export type Schema = StandardSchemaV1 | StandardJSONSchemaV1 | JsonSchema;

/** The type of the values that a schema lets through. The server fills in no `default` of a plain JSON Schema. */
export type Infer<Given> = Given extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<Given>
  : Given extends StandardJSONSchemaV1
    ? StandardJSONSchemaV1.InferInput<Given>
    : Given extends JSONSchema
      ? FromSchema<Given, { keepDefaultedPropertiesOptional: true }>
      : Record<string, unknown>;

/**
 * Joins a schema that cannot give JSON Schema, such as one of zod 3, with the JSON Schema to show the model.
 * The first still validates each value and gives its type.
 */
export function withJsonSchema<Input, Output>(
  schema: StandardSchemaV1<Input, Output>,
  jsonSchema: object,
): StandardSchemaV1<Input, Output> & StandardJSONSchemaV1<Input, Output> {
  const convert = () => ({ ...jsonSchema });
  return { '~standard': { ...schema['~standard'], jsonSchema: { input: convert, output: convert } } };
}

/** Whether the value keeps to Standard Schema, to Standard JSON Schema, or to both. ArkType's schemas are functions. */
export function isStandard(value: unknown): value is StandardSchemaV1 | StandardJSONSchemaV1 {
  return (typeof value === 'object' || typeof value === 'function') && value !== null && '~standard' in value;
}

/** Returns the JSON Schema of what the model must write. `place` names the schema in an error. */
export function toJsonSchema(schema: unknown, place: string): JsonSchema {
  if (!isStandard(schema)) {
    if (isPlainObject(schema)) return schema;
    throw new DefinitionError(`${place} must be a schema: one of zod, another Standard Schema, or a JSON Schema`);
  }
  const standard = schema['~standard'];
  const remedy = 'pass withJsonSchema(schema, jsonSchema) in its place';
  if (!('jsonSchema' in standard)) {
    throw new DefinitionError(`${place} is a ${standard.vendor} schema that cannot give JSON Schema; ${remedy}`);
  }
  try {
    const converted = { ...standard.jsonSchema.input({ target: 'draft-2020-12' }) };
    // That draft is the server's default, and some providers refuse the keyword.
    if (converted.$schema === 'https://json-schema.org/draft/2020-12/schema') delete converted.$schema;
    return converted;
  } catch (cause) {
    throw new DefinitionError(`${place} has no JSON Schema: ${messageOf(cause)}; change it, or ${remedy}`, { cause });
  }
}

/**
 * Runs a Standard Schema's own validation, which may refine and transform the value. The server has already checked it
 * against the JSON Schema, so any other schema lets it through.
 */
export async function validate(schema: unknown, value: unknown): Promise<{ value: unknown } | { issues: string }> {
  const standard = isStandard(schema) ? schema['~standard'] : undefined;
  if (!standard || !('validate' in standard)) return { value };
  const result = await standard.validate(value);
  return result.issues ? { issues: result.issues.map(describeIssue).join('; ') } : { value: result.value };
}

function describeIssue({ path = [], message }: StandardSchemaV1.Issue): string {
  const keys = Array.from(path, (segment) => String(typeof segment === 'object' ? segment.key : segment));
  return keys.length > 0 ? `${keys.join('.')}: ${message}` : message;
}
