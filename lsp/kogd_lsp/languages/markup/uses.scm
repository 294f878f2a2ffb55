; What leads from a name to its definition. use_rules.py explains the captures.

; inherits: typescript
