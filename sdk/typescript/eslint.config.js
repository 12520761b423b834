import js from '@eslint/js';
import typescript from 'typescript-eslint';

export default [
  { ignores: ['build/', 'dist/', 'src/client/openapi.ts', 'eslint.config.js'] },
  js.configs.recommended,
  ...typescript.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      eqeqeq: 'error',
      '@typescript-eslint/no-floating-promises': [
        'error',
        { allowForKnownSafeCalls: [{ from: 'package', package: 'node:test', name: 'test' }] },
      ],
    },
  },
  {
    // This folder is the entry for browsers.
    files: ['src/client/**'],
    rules: {
      'no-restricted-imports': ['error', { patterns: ['node:*', '../*'] }],
      'no-restricted-globals': ['error', 'process', 'Buffer', 'setImmediate'],
    },
  },
];
