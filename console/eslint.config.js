import js from '@eslint/js';
import globals from 'globals';

const MARKUP = '/innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML/';

export default [
  { ignores: ['vendor/'] },
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'no-var': 'error', 'prefer-const': 'error', 'no-eval': 'error' } },
  {
    files: ['src/**'],
    languageOptions: { globals: globals.browser },
    rules: {
      'no-restricted-syntax': [
        'error',
        { selector: `Identifier[name=${MARKUP}], TemplateElement[value.raw=${MARKUP}]`, message: 'Text stays text.' },
      ],
    },
  },
  { ignores: ['src/**'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
