// The served models, and the choice among them.

import { getJson } from "./api.js";
import { byId, h, setChildren } from "./dom.js";
import { offerVoices, savedSetting, saveSetting, showSettingsFor } from "./settings.js";

const select = byId("model");
const listeners = [];
let models = [];

/** Has `id`, `context`, the `inputs` and the `output`, each "text", "image" or "audio". Undefined until the list has come. */
export const currentModel = () => models.find((model) => model.id === select.value);
export const speechModel = () => models.find((model) => model.output === "audio");

export function onModelChange(listener) {
  listeners.push(listener);
}

export async function loadModels() {
  models = (await getJson("v1/models")).data.map(
    ({ id, max_model_len, input_modalities, output_modalities }) => ({
      id,
      context: max_model_len,
      inputs: input_modalities,
      output: output_modalities[0],
    }),
  );
  setChildren(
    select,
    models.map(({ id }) => h("option", { value: id, selected: id === savedSetting("model") }, id)),
  );
  changed();
  if (speechModel()) offerVoices((await getJson("v1/audio/voices")).voices);
}

function changed() {
  showSettingsFor([currentModel().output, speechModel()?.output]);
  for (const listener of listeners) listener();
}

select.addEventListener("change", () => {
  saveSetting("model", select.value);
  changed();
});
