<script>
  import { save } from "./settings.js";

  class Choice {
    name = "theme";
    isOn = false;
  }

  let choice = new Choice();

  function toggle(event) {
    event.preventDefault();
    choice.isOn = !choice.isOn;
    save(choice);
  }
</script>

{#if choice.isOn}
  <button on:click={toggle}>Turn off</button>
{/if}
