<template>
  <button @click="step(1)">It's {{ count }}</button>
</template>

<script setup lang="ts">
import { ref } from "vue";

class History {
  steps: number[] = [];
  limit = 10;
}

const count = ref(0);

function step(by: number) {
  const next = count.value + by;
  track(next);
  count.value = next;
}
</script>
