// Package manual has only tests: they check the links, code and commands of the
// README, of docs/ and of the command's help. Package porting follows the
// porting guide.
package manual
