(using_directive) @import

(using_directive name: (_) @bound (_) @module)
