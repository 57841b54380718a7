'use strict';

const js = require('@eslint/js');

module.exports = [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: 'commonjs',
      globals: { Buffer: 'readonly', console: 'readonly', process: 'readonly' },
    },
    rules: { curly: 'error', eqeqeq: 'error', 'max-len': ['error', 120], 'prefer-const': 'error' },
  },
];
