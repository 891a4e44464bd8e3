// The light and the dark theme.

const darkSystem = matchMedia("(prefers-color-scheme: dark)");

function repaint() {
  if (plots.length) resetCharts();
}

byId("theme").onclick = () => {
  const current = localStorage.weirTheme ?? (darkSystem.matches ? "dark" : "light");
  localStorage.weirTheme = current === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.weirTheme;
  repaint();
};
if (localStorage.weirTheme) document.documentElement.dataset.theme = localStorage.weirTheme;
darkSystem.onchange = window.onresize = repaint;
