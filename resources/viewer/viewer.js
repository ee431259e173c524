// Draws the scene that engine/reports/viewer.py embeds in the page. Axes: x east, y up, z south, in meters.
// `THREE` is the global of three.min.js. The user's text reaches the DOM only through `textContent`.

const FIELD_OF_VIEW_DEGREES = 35;
// From the target toward the camera and toward the sun.
const INITIAL_VIEW_DIRECTION = new THREE.Vector3(0.4, 0.75, 1).normalize();
const SUN_DIRECTION = new THREE.Vector3(-0.7, 1, 0.45).normalize();
const VIEW_FILL_FRACTION = 0.88;
const MAX_POLAR_ANGLE_DEGREES = 88;
const MIN_DISTANCE_M = 5;
const MAX_PIXEL_RATIO = 2;
// A pointer that moves further between press and release is a drag, not a click.
const MAX_CLICK_MOVEMENT_PX = 4;
const MIN_EDGE_ANGLE_DEGREES = 8;
// Larger scenes are drawn without edge lines and shadows.
const MAX_DETAILED_TRIANGLE_COUNT = 300000;
const MAX_SHADOW_RADIUS_M = 1500;
const SHADOW_MAP_SIZE_PX = 4096;
const SELECTION_COLOR = "#1e88e5";

const getElement = (selector) => document.querySelector(selector);

function appendElement(parent, tagName, text = "") {
  const element = parent.appendChild(document.createElement(tagName));
  element.textContent = text;
  return element;
}

async function decompress(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

async function decodeBuildings(data) {
  return {
    ...JSON.parse(new TextDecoder().decode(await decompress(data.buildings))),
    positions: new Float32Array(await decompress(data.positions)),
    // Indices count from each building's first vertex.
    triangles: new Uint32Array(await decompress(data.triangles)),
    vertexOffsets: new Uint32Array(await decompress(data.vertexOffsets)),
    triangleOffsets: new Uint32Array(await decompress(data.triangleOffsets)),
    colorIndices: new Uint8Array(await decompress(data.colorIndices)),
  };
}

function createGeometry(positions, indices) {
  return new THREE.BufferGeometry()
    .setAttribute("position", new THREE.BufferAttribute(positions, 3))
    .setIndex(new THREE.BufferAttribute(indices, 1));
}

/** Returns one mesh for all buildings, which takes one draw call. */
function createBuildingMesh({ positions, triangles, vertexOffsets, triangleOffsets, colorIndices }, legend) {
  const palette = legend.map(({ color }) => new THREE.Color(color));
  const colors = new Float32Array(positions.length);
  const indices = triangles.slice();
  colorIndices.forEach((colorIndex, building) => {
    for (let vertex = vertexOffsets[building]; vertex < vertexOffsets[building + 1]; vertex++) {
      palette[colorIndex].toArray(colors, 3 * vertex);
    }
    for (let corner = 3 * triangleOffsets[building]; corner < 3 * triangleOffsets[building + 1]; corner++) {
      indices[corner] += vertexOffsets[building];
    }
  });
  const geometry = createGeometry(positions, indices).setAttribute("color", new THREE.BufferAttribute(colors, 3));
  geometry.computeBoundingBox();
  // The polygon offset keeps edge lines, and the selection, in front of the faces.
  const material = new THREE.MeshLambertMaterial({
    vertexColors: true, flatShading: true, side: THREE.DoubleSide, shadowSide: THREE.BackSide,
    polygonOffset: true, polygonOffsetFactor: 1, polygonOffsetUnits: 1,
  });
  return new THREE.Mesh(geometry, material);
}

async function createTerrainMesh({ bounds, shape, elevations, color, texture }, renderer) {
  const [left, bottom, right, top] = bounds;
  const [rowCount, columnCount] = shape;
  const geometry = new THREE.PlaneGeometry(right - left, top - bottom, columnCount - 1, rowCount - 1)
    .rotateX(-Math.PI / 2)
    .translate((left + right) / 2, 0, -(bottom + top) / 2);
  new Float32Array(await decompress(elevations)).forEach((y, index) => geometry.attributes.position.setY(index, y));
  geometry.computeVertexNormals();
  geometry.computeBoundingSphere();
  // A larger offset than the buildings', which the terrain would otherwise hide at a distance.
  const material = new THREE.MeshLambertMaterial({
    color: texture ? "#fff" : color, polygonOffset: true, polygonOffsetFactor: 2, polygonOffsetUnits: 2,
  });
  if (texture) {
    material.map = await new THREE.TextureLoader().loadAsync(`data:image/jpeg;base64,${texture}`);
    material.map.colorSpace = THREE.SRGBColorSpace;
    material.map.anisotropy = renderer.capabilities.getMaxAnisotropy();
  }
  return new THREE.Mesh(geometry, material);
}

function createEdgeLines(geometry) {
  const material = new THREE.LineBasicMaterial({ color: "#33302e", transparent: true, opacity: 0.4 });
  return new THREE.LineSegments(new THREE.EdgesGeometry(geometry, MIN_EDGE_ANGLE_DEGREES), material);
}

/** Returns a directional light whose shadow map covers `sphere`. */
function createSun(sphere) {
  const { center, radius } = sphere;
  const sun = new THREE.DirectionalLight("#fff", 1.9);
  sun.position.copy(center).addScaledVector(SUN_DIRECTION, radius);
  sun.target.position.copy(center);
  Object.assign(sun.shadow.camera, { left: -radius, right: radius, bottom: -radius, top: radius, near: 0, far: 3 * radius });
  sun.shadow.mapSize.setScalar(SHADOW_MAP_SIZE_PX);
  // The scene is static, so the shadow map is drawn once.
  sun.shadow.autoUpdate = false;
  sun.shadow.needsUpdate = true;
  return sun;
}

/** Frames all `positions` from INITIAL_VIEW_DIRECTION, and returns the view's center at the elevation of `center`. */
function fitCamera(camera, center, positions) {
  camera.position.copy(INITIAL_VIEW_DIRECTION);
  camera.lookAt(0, 0, 0);
  const toCameraAxes = camera.quaternion.clone().invert();
  const slopeY = VIEW_FILL_FRACTION * Math.tan(THREE.MathUtils.degToRad(camera.fov / 2));
  const slopeX = slopeY * camera.aspect;
  // Each side plane of the frustum is moved inward until it touches a point.
  let [left, right, bottom, top] = [Infinity, -Infinity, Infinity, -Infinity];
  const point = new THREE.Vector3();
  for (let offset = 0; offset < positions.length; offset += 3) {
    const { x, y, z } = point.fromArray(positions, offset).applyQuaternion(toCameraAxes);
    left = Math.min(left, x - slopeX * z);
    right = Math.max(right, x + slopeX * z);
    bottom = Math.min(bottom, y - slopeY * z);
    top = Math.max(top, y + slopeY * z);
  }
  const depth = Math.max((right - left) / slopeX, (top - bottom) / slopeY) / 2;
  camera.position.set((left + right) / 2, (bottom + top) / 2, depth).applyQuaternion(camera.quaternion);
  const distance = (camera.position.y - center.y) / INITIAL_VIEW_DIRECTION.y;
  return camera.position.clone().addScaledVector(INITIAL_VIEW_DIRECTION, -distance);
}

function formatValue(value) {
  // Twelve digits hide binary rounding error.
  if (typeof value === "number") return String(Number(value.toPrecision(12)));
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

function showAttributes(name, attributes, fieldAliases) {
  getElement("#selection h2").textContent = name;
  const table = getElement("#selection table");
  table.replaceChildren();
  for (const [field, value] of attributes) {
    const row = appendElement(table, "tr");
    appendElement(row, "th", Object.hasOwn(fieldAliases, field) ? fieldAliases[field] : field);
    appendElement(row, "td", value === null ? "\u2013" : formatValue(value));
  }
}

function showCaptions(data, buildings) {
  const buildingCount = buildings.names.length;
  getElement("#status").textContent = `${buildingCount.toLocaleString("en")} building${buildingCount === 1 ? "" : "s"}`;
  const usedColorIndices = new Set(buildings.colorIndices);
  for (const { label, color } of data.legend.filter((_, index) => usedColorIndices.has(index)).reverse()) {
    const row = appendElement(getElement("#legend"), "div");
    appendElement(row, "span").style.background = color;
    row.append(label);
  }
  const crsName = data.crs?.match(/"([^"]*)"/)?.[1] ?? data.crs ?? "no CRS";
  getElement("#georeference").textContent = `Origin ${data.origin.join(", ")} (${crsName})`;
}

class Viewer {
  constructor(data, buildings, renderer, terrainMesh) {
    Object.assign(this, { data, buildings, renderer, terrainMesh });
    this.buildingMesh = createBuildingMesh(buildings, data.legend);
    this.sphere = this.buildingMesh.geometry.boundingBox.getBoundingSphere(new THREE.Sphere());
    this.selection = new THREE.Mesh(
      new THREE.BufferGeometry(),
      new THREE.MeshLambertMaterial({ color: SELECTION_COLOR, flatShading: true }),
    );
    this.scene = this.createScene();
    this.camera = new THREE.PerspectiveCamera(FIELD_OF_VIEW_DEGREES);
    this.isRenderPending = false;
    this.resize();
    this.controls = this.createControls(fitCamera(this.camera, this.sphere.center, buildings.positions));
    this.addEventListeners();
  }

  createScene() {
    const sun = createSun(this.sphere);
    const skyLight = new THREE.HemisphereLight("#fff", "#9a958c", 1.7);
    const scene = new THREE.Scene().add(this.buildingMesh, this.terrainMesh, this.selection, sun, sun.target, skyLight);
    if (this.buildings.triangles.length / 3 <= MAX_DETAILED_TRIANGLE_COUNT) {
      scene.add(createEdgeLines(this.buildingMesh.geometry));
      this.renderer.shadowMap.enabled = sun.castShadow = this.sphere.radius <= MAX_SHADOW_RADIUS_M;
      this.buildingMesh.castShadow = this.buildingMesh.receiveShadow = this.terrainMesh.receiveShadow = true;
    }
    return scene;
  }

  createControls(target) {
    const controls = new THREE.OrbitControls(this.camera, this.renderer.domElement);
    controls.target.copy(target);
    controls.maxPolarAngle = THREE.MathUtils.degToRad(MAX_POLAR_ANGLE_DEGREES);
    controls.minDistance = MIN_DISTANCE_M;
    controls.maxDistance = 5 * controls.getDistance();
    controls.screenSpacePanning = false;
    controls.zoomToCursor = true;
    controls.listenToKeyEvents(this.renderer.domElement);
    controls.update();
    return controls;
  }

  addEventListeners() {
    const canvas = this.renderer.domElement;
    let pressEvent = null;
    canvas.addEventListener("pointerdown", (event) => { pressEvent = event; });
    canvas.addEventListener("click", (event) => {
      const movement = Math.hypot(event.clientX - pressEvent.clientX, event.clientY - pressEvent.clientY);
      if (movement <= MAX_CLICK_MOVEMENT_PX) this.selectBuilding(this.pickBuilding(event));
    });
    canvas.addEventListener("webglcontextrestored", () => this.requestRender());
    this.controls.addEventListener("change", () => this.requestRender());
    getElement("#north").addEventListener("click", () => this.turnToNorth());
    addEventListener("keydown", (event) => event.key === "Escape" && this.selectBuilding(null));
    addEventListener("resize", () => {
      this.resize();
      this.requestRender();
    });
  }

  /** Returns the index of the building under the pointer, or null. */
  pickBuilding({ clientX, clientY }) {
    const raycaster = new THREE.Raycaster();
    raycaster.setFromCamera({ x: (2 * clientX) / innerWidth - 1, y: 1 - (2 * clientY) / innerHeight }, this.camera);
    const [hit] = raycaster.intersectObjects([this.buildingMesh, this.terrainMesh], false);
    if (hit?.object !== this.buildingMesh) return null;
    return this.buildings.triangleOffsets.findIndex((offset) => offset > hit.faceIndex) - 1;
  }

  selectBuilding(index) {
    const { names, attributes, positions, triangles, vertexOffsets, triangleOffsets } = this.buildings;
    this.selection.visible = index !== null;
    getElement("#selection").hidden = index === null;
    if (index !== null) {
      this.selection.geometry.dispose();
      this.selection.geometry = createGeometry(
        positions.slice(3 * vertexOffsets[index], 3 * vertexOffsets[index + 1]),
        triangles.slice(3 * triangleOffsets[index], 3 * triangleOffsets[index + 1]),
      );
      showAttributes(names[index], attributes[index], this.data.fieldAliases);
    }
    this.requestRender();
  }

  turnToNorth() {
    const { camera, controls } = this;
    const azimuth = -THREE.MathUtils.degToRad(this.data.northAngleDegrees);
    camera.position.setFromSphericalCoords(controls.getDistance(), controls.getPolarAngle(), azimuth).add(controls.target);
    controls.update();
  }

  resize() {
    this.renderer.setPixelRatio(Math.min(devicePixelRatio, MAX_PIXEL_RATIO));
    this.renderer.setSize(innerWidth, innerHeight, false);
    this.camera.aspect = innerWidth / innerHeight;
  }

  requestRender() {
    if (this.isRenderPending) return;
    this.isRenderPending = true;
    requestAnimationFrame(() => this.render());
  }

  render() {
    const { camera, controls } = this;
    const terrainSphere = this.terrainMesh.geometry.boundingSphere;
    this.isRenderPending = false;
    // The clipping planes follow the zoom, to keep the depth buffer's precision.
    camera.near = controls.getDistance() / 50;
    camera.far = camera.position.distanceTo(terrainSphere.center) + 2 * terrainSphere.radius;
    camera.updateProjectionMatrix();
    this.renderer.render(this.scene, camera);
    const arrowAngle = THREE.MathUtils.radToDeg(controls.getAzimuthalAngle()) + this.data.northAngleDegrees;
    getElement("#north-arrow").style.rotate = `${arrowAngle.toFixed(1)}deg`;
  }
}

try {
  const data = JSON.parse(getElement("#data").textContent);
  const renderer = new THREE.WebGLRenderer({ canvas: getElement("#view"), antialias: true, alpha: true });
  const buildings = await decodeBuildings(data);
  new Viewer(data, buildings, renderer, await createTerrainMesh(data.terrain, renderer)).render();
  showCaptions(data, buildings);
  document.body.dataset.state = "ready";
} catch (error) {
  getElement("#status").textContent = `The scene cannot be drawn. It needs a browser with WebGL 2. ${error.message}`;
  document.body.dataset.state = "error";
  throw error;
}
